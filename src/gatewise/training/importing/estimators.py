"""The user's estimators: training those that need it, and compiling those that can be."""

import copy
import math
import warnings
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from gatewise.core.errors import InputError
from gatewise.core.task import Task
from gatewise.runtime.compiled_model import CompiledModel
from gatewise.runtime.external import External, check_callable
from gatewise.runtime.features.schema import Rows
from gatewise.runtime.predictors import Compiled, Predictor, Role
from gatewise.runtime.programs.linear import Linear
from gatewise.runtime.programs.trees import Trees
from gatewise.runtime.threads import THREADS
from gatewise.stats.arrays import Array, Floats
from gatewise.training.fitting.linear import observed
from gatewise.training.importing.inspection import (
    is_local,
    is_sklearn,
    prepares_its_input,
    unfrozen,
)
from gatewise.training.importing.parity import gives_same_output
from gatewise.training.importing.programs import (
    UNREADABLE,
    gives_margins,
    import_model,
    is_tree_model,
    margin_cut,
    plain_columns,
    rewire,
    with_probabilities,
)


def default_forest(n_rows: int, n_features: int, n_classes: int | None) -> Any:
    """Return the routing paper's forest of 1,500 trees, with fewer and coarser ones on big data."""
    sampled = min(n_rows, 100_000)
    work = sampled * max(1, min(n_features, 32) / 16, (n_classes or 0) / 8)
    n_trees, leaf_size = int(np.clip(2_400_000 / work, 64, 1500)), math.ceil(work / 50_000)
    if n_classes and leaf_size > (most := sampled // (25 * n_classes) + 1):
        # A leaf must be far smaller than a class, so the trees become fewer instead.
        n_trees, leaf_size = max(n_trees * most // leaf_size, 20), most
    settings = {
        "n_estimators": n_trees,
        "min_samples_leaf": leaf_size,
        "max_samples": sampled if sampled < n_rows else None,
        "n_jobs": THREADS,
    }
    if n_classes is None:
        return RandomForestRegressor(max_features=min(n_features, 32), **settings)
    return RandomForestClassifier(**settings)


def train(
    template: Any,
    role: Role,
    rows: Rows,
    y: Array,
    task: Task,
    seed: int,
    weights: Floats | None = None,
) -> Predictor:
    """Fit a clone of `template`, preparing categories and gaps if it cannot take them itself."""
    estimator, schema = clone(template), rows.schema
    params = estimator.get_params()
    unseeded = [k for k, v in params.items() if k.endswith("random_state") and v is None]
    estimator.set_params(**dict.fromkeys(unseeded, seed))
    known = is_sklearn(estimator) or is_tree_model(estimator)
    bare = known and not prepares_its_input(estimator) and not schema.is_opaque
    fill, table = None, rows.matrix
    if bare and schema.only_text:
        raise InputError(
            f"A {type(estimator).__name__} cannot read text. The {role} must be a callable or a "
            "pipeline that begins with a vectoriser, or be known by its logged answers."
        )
    if bare and not get_tags(estimator).input_tags.allow_nan:
        fill = np.nanquantile(observed(table), 0.5, axis=0, method="lower")
        table = np.where(np.isnan(table), fill, table)
    if bare and not is_tree_model(estimator) and any(schema.n_levels):
        one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=100, sparse_output=False)
        step = ("categories", one_hot, np.flatnonzero(schema.n_levels))
        estimator = make_pipeline(ColumnTransformer([step], remainder="passthrough"), estimator)
    weighting = {} if weights is None else _weight_argument(estimator, role, weights)
    estimator.fit(table if bare else rows.as_given(), task.as_given(y), **weighting)
    classes = np.unique(y) if task.classifies else None
    source = _wrap(estimator, role, rows, classes, task.n_targets, takes_matrix=bare, fill=fill)
    return _compiled_if_possible(source, rows)


def import_estimator(
    estimator: Any, role: Role, rows: Rows, classes: Array | None, n_targets: int = 1
) -> Predictor:
    """Wrap a trained model: compiled if that reproduces its output on `rows`, else as it is.

    `classes` is None for a regression, and stands in where a classifier does not name its own.
    """
    estimator = unfrozen(estimator)
    check_callable(role, estimator)
    if isinstance(estimator, Predictor) and estimator.schema == rows.schema:
        return estimator
    local = is_sklearn(estimator) and is_local(estimator)
    on_arrays = local and rows.schema.numeric and not hasattr(estimator, "feature_names_in_")
    source = _wrap(estimator, role, rows, classes, n_targets, takes_matrix=on_arrays)
    if is_tree_model(estimator) or isinstance(estimator, CompiledModel):
        # This shows a missing column, and tells a booster's classes and what its scores are.
        source.answers(rows[:: len(rows) // 500 + 1])
    model = _compiled_if_possible(source, rows)
    if local and model is source:  # so that refitting the user's own cannot change what we certify
        source.estimator = copy.deepcopy(estimator)
    return model


def _weight_argument(estimator: Any, role: Role, weights: Floats) -> dict[str, Floats]:
    """Return the keyword by which `fit` takes weights: for a pipeline, its last step's."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        prefix, estimator = f"{prefix}{estimator.steps[-1][0]}__", estimator[-1]
    if not has_fit_parameter(estimator, "sample_weight"):
        warnings.warn(f"The {role} takes no sample_weight, and is trained without.", stacklevel=2)
        return {}
    return {f"{prefix}sample_weight": weights}


def _wrap(
    estimator: Any, role: Role, rows: Rows, classes: Array | None, n_targets: int, **more: Any
) -> External:
    if classes is not None and n_targets == 1 and getattr(estimator, "classes_", None) is not None:
        classes = np.asarray(estimator.classes_)
    name = getattr(estimator, "__name__", type(estimator).__name__)
    return External(
        role=role,
        schema=rows.schema,
        description=name,
        classes_=classes,
        estimator=estimator,
        n_targets=n_targets,
        gives_logits=gives_margins(estimator) or None,
        **more,
    )


def _compiled_if_possible(source: External, rows: Rows) -> Predictor:
    try:
        if source.schema.is_opaque or (source.n_targets > 1 and source.classes_ is not None):
            return source
        if isinstance(source.estimator, CompiledModel):
            return _taken_over(source)
        return _compile(source, rows)
    except UNREADABLE as error:
        source.obstacle = str(error)
        return source


def _compile(source: External, rows: Rows) -> Compiled:
    model, inputs = source.estimator, source.inputs()
    columns = [source.schema.columns[position] for position in inputs]
    if source.takes_matrix:
        columns = plain_columns(len(inputs))
    if any(column.limits or column.kind == "text" for column in columns):
        raise NotImplementedError("a model that reads what the matrix does not hold")
    program = rewire(import_model(model, columns), inputs, len(source.schema.columns))
    takes_missing, cut = _check_parity(program, source, rows), 0.0
    if source.gives_logits and source.classes_ is not None:
        program, cut = with_probabilities(program), margin_cut(model)
    description = f"{source.description}, {program.describe()}"
    own = {"program": program, "takes_missing": takes_missing, "cut": cut}
    return Compiled(**source.common(description=description, **own))


def _taken_over(source: External) -> Compiled:
    """Let a `CompiledModel` read our matrix, if `inputs.widened` has given that its codes."""
    theirs, inputs = source.estimator.to_policy().reference, source.inputs()
    for position, wanted in zip(inputs, theirs.schema.columns, strict=True):
        ours = source.schema.columns[position]
        same_codes = ours.levels[: len(wanted.levels)] == wanted.levels and ours.unknown == "apart"
        if ours.kind != wanted.kind or ours.limits or (ours.kind == "category" and not same_codes):
            raise NotImplementedError(f"infinities, ids or other types in the column {ours.name!r}")
    program = rewire(theirs.program, inputs, len(source.schema.columns))
    if source.gives_logits and theirs.classes_ is None:
        program = with_probabilities(program)
    own = {"program": program, "takes_missing": theirs.takes_missing, "cut": theirs.cut}
    return Compiled(**source.common(description=theirs.description, **own))


def _check_parity(program: Trees | Linear, source: External, rows: Rows) -> bool:
    """Compare with the library, in case a new version of it means something else by its settings.

    Return whether it takes missing values.
    """
    own = rows[:: len(rows) // 512 + 1]
    real, is_number = own.matrix[::4], np.array(rows.schema.n_levels) == 0
    hit = np.random.default_rng(0).random(real.shape) < 0.2

    def compare(trial: Rows, expected: Array) -> None:
        matrix = trial.matrix
        if source.fill is not None:
            matrix = np.where(np.isnan(matrix), source.fill, matrix)
        if not gives_same_output(source.estimator, program, matrix, expected):
            raise NotImplementedError("outputs that differ from the library's")

    with warnings.catch_warnings(action="ignore"):
        for trial in (own, Rows(rows.schema, np.where(hit, 0.0, real))):
            compare(trial, source.output(trial))
        for gaps in (hit, hit & is_number):  # CatBoost takes no gaps among categories
            trial = Rows(rows.schema, np.where(gaps, np.nan, real))
            try:
                expected = source.output(trial)
            except Exception:  # each library refuses with an error of its own
                continue
            compare(trial, expected)
            return True
    return False
