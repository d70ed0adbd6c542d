"""Taking on the user's estimators: training those that need it, and compiling those that can be."""

import math
import warnings
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import get_tags
from treelite import TreeliteError

from gatewise.routing.models import Compiled, Foreign, Model, Role, agree
from gatewise.runtime.importing import import_model, is_tree_model, plain_columns, rewire
from gatewise.runtime.schema import Rows, Schema
from gatewise.runtime.threads import THREADS
from gatewise.stats.arrays import Array

_LOCAL_LIBRARIES = ("sklearn", "lightgbm", "xgboost", "catboost")


def is_trained(model: Any) -> bool:
    """Tell whether `model` must be used as it is. What cannot be cloned counts as trained."""
    if model is None or isinstance(model, str):
        return False
    if not (hasattr(model, "fit") and hasattr(model, "get_params")):
        return True
    if hasattr(model, "__sklearn_is_fitted__"):
        return bool(model.__sklearn_is_fitted__())
    if hasattr(model, "is_fitted"):  # CatBoost
        return bool(model.is_fitted())
    return any(name.endswith("_") and not name.startswith("__") for name in vars(model))


def is_local(model: Any) -> bool:
    """Tell whether `model` is known to compute on this machine, so that calls cost only time."""
    model = _unfrozen(model)
    if isinstance(model, Pipeline):
        return all(is_local(step) for _, step in model.steps[-1:])
    return isinstance(model, Compiled) or type(model).__module__.startswith(_LOCAL_LIBRARIES)


def default_forest(n_rows: int, n_features: int, n_classes: int | None) -> Any:
    """Return the routing paper's forest of 1,500 trees, with fewer and coarser ones on big data."""
    sampled = min(n_rows, 100_000)
    work = sampled * max(1, min(n_features, 32) / 16, (n_classes or 0) / 8)
    settings = {
        "n_estimators": int(np.clip(2_400_000 / work, 64, 1500)),
        "min_samples_leaf": math.ceil(work / 50_000),
        "max_samples": sampled if sampled < n_rows else None,
        "n_jobs": THREADS,
    }
    if n_classes is None:
        return RandomForestRegressor(max_features=min(n_features, 32), **settings)
    return RandomForestClassifier(**settings)


def train(template: Any, role: Role, rows: Rows, y: Array, classify: bool, seed: int) -> Model:
    """Fit a clone of `template`, preparing categories and gaps if it cannot take them itself."""
    estimator = clone(template)
    params = estimator.get_params()
    unseeded = [k for k, v in params.items() if k.endswith("random_state") and v is None]
    estimator.set_params(**dict.fromkeys(unseeded, seed))

    prepares_itself = any(isinstance(v, Pipeline | ColumnTransformer) for v in params.values())
    prepares_itself |= isinstance(estimator, Pipeline) or _names_categories(params)
    if rows.schema.only_text and not prepares_itself and _is_sklearn(estimator):
        raise ValueError(
            f"A {type(estimator).__name__} cannot read text. Make the {role} a callable, or a "
            "pipeline that begins with a vectoriser, or pass the reference's labels as answers=."
        )
    needs_help = not rows.schema.numeric or bool(rows.schema.gaps.any())
    takes_matrix = is_tree_model(estimator) and not prepares_itself
    if needs_help and not prepares_itself and _is_sklearn(estimator):
        takes_matrix = True
        takes_nan = get_tags(estimator).input_tags.allow_nan or not rows.schema.gaps.any()
        if not (is_tree_model(estimator) and takes_nan):
            estimator = make_pipeline(_preparation(rows.schema), estimator)
    estimator.fit(rows.matrix if takes_matrix else rows.as_given(), y)
    return adopt(estimator, role, rows, np.unique(y) if classify else None, takes_matrix)


def adopt(
    estimator: Any, role: Role, rows: Rows, classes: Array | None, takes_matrix: bool = False
) -> Model:
    """Wrap a trained model: compiled if that reproduces its output on `rows`, else as it is.

    `classes` is None for a regression, and stands in where a classifier does not name its own.
    """
    estimator = _unfrozen(estimator)
    if not callable(estimator) and not hasattr(estimator, "predict"):
        raise TypeError(f"{role} must be an estimator or a callable; got {estimator!r}.")
    if isinstance(estimator, Model) and estimator.schema == rows.schema:
        return estimator
    if classes is not None and getattr(estimator, "classes_", None) is not None:
        classes = np.asarray(estimator.classes_)
    if _is_sklearn(estimator) and not hasattr(estimator, "feature_names_in_"):
        takes_matrix |= rows.schema.numeric
    name = getattr(estimator, "__name__", type(estimator).__name__)
    foreign = Foreign(role, rows.schema, name, classes, estimator, takes_matrix)
    try:
        return _compile(foreign, rows)
    except (NotImplementedError, TreeliteError, ValueError):
        return foreign


def _compile(source: Foreign, rows: Rows) -> Model:
    schema, inputs = source.schema, source.inputs()
    if not source.takes_matrix and any(c.limits or c.kind == "text" for c in schema.columns):
        return source  # the matrix does not hold what the model reads
    columns = plain_columns(len(inputs)) if source.takes_matrix else schema.columns
    columns = columns if source.takes_matrix else [columns[position] for position in inputs]
    program = rewire(import_model(source.estimator, columns), inputs, len(schema.columns))
    description = f"{source.description}, {program.describe()}"
    model = (source.role, schema, description, source.classes_, source.estimator)
    compiled = Compiled(program, *model, source.takes_matrix)

    # Libraries have settings that change what a tree means, so compare, on awkward values too.
    real = rows.matrix[:: len(rows) // 128 + 1]
    hit = np.random.default_rng(0).random(real.shape) < 0.2
    plain = Rows(schema, np.vstack([real, np.where(hit, 0.0, real)]))
    gapped = Rows(schema, np.vstack([plain.matrix, np.where(hit, np.nan, real)]))
    with warnings.catch_warnings(action="ignore"):
        try:
            trial, expected = gapped, source.probabilities(gapped)
        except ValueError:
            trial, expected, compiled.takes_missing = plain, source.probabilities(plain), False
    return compiled if agree(compiled.probabilities(trial), expected) else source


def _preparation(schema: Schema) -> ColumnTransformer:
    categories = [j for j, column in enumerate(schema.columns) if column.kind == "category"]
    one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=100, sparse_output=False)
    fill = SimpleImputer(strategy="median", keep_empty_features=True)
    return ColumnTransformer([("categories", one_hot, categories)], remainder=fill)


def _names_categories(params: dict[str, Any]) -> bool:
    named = params.get("categorical_features")
    return named is not None and not isinstance(named, str)


def _is_sklearn(model: Any) -> bool:
    return type(model).__module__.startswith("sklearn.")


def _unfrozen(model: Any) -> Any:
    return model.estimator if isinstance(model, FrozenEstimator) else model
