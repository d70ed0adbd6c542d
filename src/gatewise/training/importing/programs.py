"""Compiling other libraries' trained models into the runtime's own.

Whether a model can be read exactly is decided from its settings. One that cannot raises
NotImplementedError, with a phrase that names the setting, such as "linear_tree".
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
from sklearn.pipeline import Pipeline

from gatewise.core.labels import class_array
from gatewise.runtime.features.columns import Column
from gatewise.runtime.programs.linear import Linear
from gatewise.runtime.programs.trees import Trees
from gatewise.stats.arrays import Array
from gatewise.training.importing import from_catboost, from_lightgbm, from_sklearn, from_xgboost
from gatewise.training.importing.drafts import Draft
from gatewise.training.importing.features import Feature, fold
from gatewise.training.importing.pipelines import follow

# A reader refuses with the first. The others come from rows that do not fit the model, and from
# library versions whose insides differ from what the readers expect.
UNREADABLE = (NotImplementedError, ValueError, AssertionError, AttributeError, KeyError)

# From a model and what it is given, to its trees and what they see.
Reader = Callable[[Any, list[Feature]], tuple[Draft, list[Feature]]]


def is_tree_model(model: Any) -> bool:
    """Tell whether `model` is of a class of trees that can be compiled. Subclasses are not."""
    return _family(model) in _TREE_READERS


def gives_margins(model: Any) -> bool:
    """Tell whether a booster, alone or ending a pipeline, predicts margins for probabilities.

    Its program then has no link either. XGBoost keeps no trace of an objective that was passed to
    `train` as a function, so such a booster looks like a regression.
    """
    _, model = split_pipeline(model)
    return library_of(model) not in (None, from_sklearn) and library_of(model).gives_margins(model)


def library_of(model: Any) -> Any:
    """Return the module that reads a tree model, or None for any other model."""
    return _LIBRARIES[_family(model)[0]] if is_tree_model(model) else None


def import_model(model: Any, columns: Sequence[Column]) -> Trees | Linear:
    """Compile a trained model that reads `columns`, or raise NotImplementedError.

    The program's link gives what the model's `predict_proba` does, or else its `predict`. Imputers,
    scalers and encoders before a tree model are folded into its splits.
    """
    steps, last = split_pipeline(model)
    if not is_tree_model(last):
        return from_sklearn.read_linear(model, len(columns))
    features = [Feature.of(column, position) for position, column in enumerate(columns)]
    program: Trees | Linear
    if _family(last)[0] == "xgboost" and from_xgboost.is_linear(last):
        if steps or any(feature.holds_labels for feature in features):
            raise NotImplementedError("booster='gblinear' in a pipeline or on categories")
        program = from_xgboost.read_linear(last)
    else:
        for step in steps:
            features = follow(step, features)
        draft, features = _TREE_READERS[_family(last)](last, features)
        program = fold(draft, features, len(columns))
    _check_task(last, program)
    return program


def own_classes(model: Any, program: Trees | Linear) -> Array | None:
    """Return the classes that the model's `predict` answers in, or None if it gives numbers."""
    last = split_pipeline(model)[1]
    library = library_of(last)
    if library is from_xgboost and from_xgboost.answers_in_numbered_classes(last):
        return np.arange(program.n_outputs, dtype=np.float32)
    classifies = hasattr(last, "predict_proba") and hasattr(last, "classes_")
    if not classifies or (library is from_lightgbm and gives_margins(last)):
        return None
    classes = np.asarray(last.classes_)
    return classes if classes.dtype.kind in "biuf" else class_array(classes.tolist())


def with_probabilities(program: Trees | Linear) -> Trees | Linear:
    """Read a program's outputs as margins, and link them to probabilities."""
    return msgspec.structs.replace(program, link="sigmoid" if program.n_outputs == 1 else "softmax")


def margin_cut(model: Any) -> float:
    """Two classes are equally likely at a margin of 0, yet `XGBClassifier` cuts at 0.5."""
    return 0.5 if type(split_pipeline(model)[1]).__name__.startswith("XGB") else 0.0


def import_trees(model: Any) -> Trees:
    """Compile trees that were trained on a matrix of numbers."""
    program = import_model(model, plain_columns(model.n_features_in_))
    if not isinstance(program, Trees):
        raise NotImplementedError("a linear model where trees are needed")
    return program


def plain_columns(n_features: int) -> list[Column]:
    """Describe a matrix as a model sees it that knows nothing of categories."""
    return [Column(f"x{position}", "number") for position in range(n_features)]


def rewire(program: Trees | Linear, inputs: Sequence[int], n_features: int) -> Trees | Linear:
    """Return a program for rows of `n_features`, of which its own features are at `inputs`."""
    if isinstance(program, Trees):
        feature = np.array(inputs, np.int32)[program.feature]
        return msgspec.structs.replace(program, feature=feature, n_features=n_features)
    weights = np.zeros((n_features, len(program.base)))
    weights[list(inputs)] = program.weights
    nothing = np.zeros(n_features)
    return Linear(nothing.astype(np.int64), nothing, weights, program.base, program.link)


def _family(model: Any) -> tuple[str, str]:
    kind = type(model)
    return kind.__module__.partition(".")[0], re.sub(
        "(Regressor|Classifier|Ranker)$", "", kind.__name__
    )


def split_pipeline(model: Any) -> tuple[list[Any], Any]:
    """Return the steps that prepare a model's rows, and the estimator that they lead to."""
    if type(model) is not Pipeline:
        return [], model
    inner, last = split_pipeline(model.steps[-1][1])
    return [step for _, step in model.steps[:-1]] + inner, last


def _check_task(model: Any, program: Trees | Linear) -> None:
    """Boosters' wrappers take objectives that are meant for the other task."""
    name, has_classes = type(model).__name__, program.link in ("sigmoid", "softmax")
    if name.endswith("Regressor") and has_classes:
        raise NotImplementedError(f"a {name} whose objective gives probabilities")
    is_booster = library_of(model) is not from_sklearn
    if is_booster and name.endswith("Classifier") and not has_classes and not gives_margins(model):
        raise NotImplementedError(f"a {name} whose objective is a regression's")


_LIBRARIES = {
    "sklearn": from_sklearn,
    "lightgbm": from_lightgbm,
    "xgboost": from_xgboost,
    "catboost": from_catboost,
}
_TREE_READERS: dict[tuple[str, str], Reader] = {
    ("sklearn", "DecisionTree"): from_sklearn.read_forest,
    ("sklearn", "ExtraTree"): from_sklearn.read_forest,
    ("sklearn", "RandomForest"): from_sklearn.read_forest,
    ("sklearn", "ExtraTrees"): from_sklearn.read_forest,
    ("sklearn", "GradientBoosting"): from_sklearn.read_gradient_boosting,
    ("sklearn", "HistGradientBoosting"): from_sklearn.read_hist_gradient_boosting,
    ("lightgbm", "LGBM"): from_lightgbm.read,
    ("lightgbm", "Booster"): from_lightgbm.read,
    ("xgboost", "XGB"): from_xgboost.read,
    ("xgboost", "XGBRF"): from_xgboost.read,
    ("xgboost", "Booster"): from_xgboost.read,
    ("catboost", "CatBoost"): from_catboost.read,
}
