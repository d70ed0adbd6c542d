"""What can be told about a user's model from the outside."""

from typing import Any

from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from gatewise.runtime.compiled_model import CompiledModel
from gatewise.runtime.external import External
from gatewise.runtime.networks import is_network
from gatewise.runtime.predictors import Compiled

_LOCAL_LIBRARIES = ("builtins", "catboost", "lightgbm", "numpy", "scipy", "sklearn", "xgboost")


def is_trained(model: Any) -> bool:
    """Tell whether `model` must be used as it is. What cannot be cloned counts as trained."""
    if model is None or isinstance(model, str):
        return False
    if not (hasattr(model, "fit") and hasattr(model, "get_params")):
        return True
    if hasattr(model, "__sklearn_is_fitted__"):
        return bool(model.__sklearn_is_fitted__())
    if hasattr(model, "is_fitted") and callable(model.is_fitted):  # CatBoost
        return bool(model.is_fitted())
    if any(name.endswith("_") and not name.startswith("__") for name in vars(model)):
        return True
    return not is_sklearn(model) and not _state(model) <= _state(clone(model))


def holds_trained(model: Any) -> bool:
    """Tell whether `model` is trained, or has a frozen part that stays so when it is fitted."""
    return is_trained(model) or any(isinstance(part, FrozenEstimator) for part in _parts(model))


def is_local(model: Any) -> bool:
    """Tell whether all of `model` is code from known libraries, so that calls cost only time."""
    if isinstance(model, Compiled):
        return True
    model = unfrozen(model.estimator if isinstance(model, External) else model)
    if isinstance(model, CompiledModel):
        return True
    if not hasattr(model, "predict") and not hasattr(model, "fit"):
        return is_network(model)
    code = [part for part in _parts(model) if callable(part) or hasattr(part, "fit")]
    frozen = [part.estimator for part in code if isinstance(part, FrozenEstimator)]
    known = all(_library(part) in _LOCAL_LIBRARIES for part in [model, *code])
    return known and all(map(is_local, frozen))


def is_sklearn(model: Any) -> bool:
    return type(model).__module__.startswith("sklearn.")


def prepares_its_input(model: Any) -> bool:
    """Tell whether `model` has steps or settings of its own for the user's columns."""
    named = model.get_params().get("categorical_features")
    steps = any(isinstance(part, Pipeline | ColumnTransformer) for part in [model, *_parts(model)])
    return steps or not isinstance(named, str | None)


def unfrozen(model: Any) -> Any:
    return model.estimator if isinstance(model, FrozenEstimator) else model


def _parts(model: Any) -> list[Any]:
    return list(model.get_params().values()) if hasattr(model, "get_params") else []


def _state(model: Any) -> set[str]:
    return {name for name, value in vars(model).items() if value is not None}


def _library(code: Any) -> str:
    return str(getattr(code, "__module__", None) or type(code).__module__).partition(".")[0]
