"""`gatewise.compile`: a user's model as an exact, fast model of its own."""

from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gatewise.core.certificate import Certificate
from gatewise.core.errors import InputError, InputTypeError
from gatewise.core.task import Task
from gatewise.runtime.compiled_model import CompiledModel
from gatewise.runtime.external import feature_names, input_positions
from gatewise.runtime.features import frames
from gatewise.runtime.features.columns import Column
from gatewise.runtime.features.schema import Schema
from gatewise.runtime.policy import Policy
from gatewise.runtime.predictors import Compiled
from gatewise.runtime.provenance import Provenance, RowHashes
from gatewise.runtime.stages import Model
from gatewise.training.importing import from_lightgbm, from_xgboost
from gatewise.training.importing.features import UnnamedCategories
from gatewise.training.importing.inputs import as_read_by
from gatewise.training.importing.inspection import is_trained, unfrozen
from gatewise.training.importing.native import read_native
from gatewise.training.importing.programs import (
    gives_margins,
    import_model,
    library_of,
    margin_cut,
    own_classes,
    plain_columns,
    rewire,
    split_pipeline,
    with_probabilities,
)


def compile(model: Any, example: Any = None) -> CompiledModel:
    """Return a model that gives the same answers as `model`, faster. It needs no data.

    Args:
        model: A trained LightGBM, XGBoost, CatBoost or scikit-learn tree model, alone or behind
            imputers, scalers and encoders; or the path of a booster's native file.
        example: Rows as the model takes them. They supply what it does not remember: the names of
            its columns, CatBoost's categories, and whether a scaler is given float32.

    Raises:
        InputError: If the model cannot be compiled exactly. The message names the setting.

    >>> from sklearn.datasets import load_wine
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> forest = RandomForestClassifier().fit(X, y)
    >>> np.allclose(compile(forest).predict_proba(X), forest.predict_proba(X))
    True
    """
    model = read_native(Path(model)) if isinstance(model, str | PathLike) else unfrozen(model)
    if isinstance(model, CompiledModel):
        return model
    name = type(split_pipeline(model)[1]).__name__
    if not hasattr(model, "predict"):
        raise InputTypeError(f"model must be a trained tree model or its file; got a {name}.")
    if not is_trained(model):
        raise InputError(f"This {name} is not trained yet. Fit it before compiling it.")
    try:
        compiled = _compile(model, _inputs(model, example), name)
    except NotImplementedError as error:
        remedy = " Pass rows that show them as `example`." * isinstance(error, UnnamedCategories)
        raise InputError(f"This model cannot be compiled exactly: {error}.{remedy}") from None
    return CompiledModel(_policy_of(compiled))


def _inputs(model: Any, example: Any) -> Schema:
    """Return all the columns that the model is given, in its own order."""
    names, count = feature_names(model), _n_inputs(model)
    if example is None:
        columns = [Column(name, "number") for name in names] or plain_columns(count)
        return Schema(tuple(columns), "polars" if names else "numpy")
    if isinstance(example, str | PathLike):
        raise InputTypeError("example must be rows, such as a data frame; got a path.")
    shown = Schema.infer(frames.as_table(example, "example"), text=())
    columns = [shown.columns[j] for j in input_positions(model, shown)]
    if len(columns) != count:
        raise InputError(
            f"The model takes {count} columns and does not name them, and there are "
            f"{len(columns)} here. Give just those, in the model's order."
        )
    return Schema(tuple(msgspec.structs.replace(c, limits=None) for c in columns), shown.container)


def _n_inputs(model: Any) -> int:
    if names := feature_names(model) or getattr(model, "feature_names_", None):
        return len(names)
    if hasattr(model, "n_features_in_"):
        return int(model.n_features_in_)
    if count := getattr(model, "num_feature", None) or getattr(model, "num_features", None):
        return int(count())
    raise NotImplementedError(f"a {type(model).__name__}")


def _compile(model: Any, inputs: Schema, name: str) -> Compiled:
    read = as_read_by(model, inputs.columns)
    if dates := [column.name for column in read.values() if column.kind == "date"]:
        raise NotImplementedError(f"dates in the column {dates[0]!r}")
    columns = [read.get(j, column) for j, column in enumerate(inputs.columns)]
    program = import_model(model, columns)
    if inputs.container != "numpy" and len(read) < len(columns):  # a frame need not have the rest
        places = np.searchsorted(list(read), range(len(columns))).clip(max=len(read) - 1)
        program, columns = rewire(program, places.tolist(), len(read)), list(read.values())
    classes, cut = own_classes(model, program), 0.0
    if classes is not None and len(classes) < 2:
        raise NotImplementedError("a classifier of one class")
    if classes is not None and gives_margins(model):
        program, cut = with_probabilities(program), margin_cut(model)
    return Compiled(
        role="reference",
        schema=Schema(
            tuple(columns), inputs.container, takes_codes=True, refused_types=_refused_types(model)
        ),
        description=f"{name}, {program.describe()}",
        classes_=classes,
        n_targets=program.n_outputs if classes is None else 1,
        program=program,
        takes_missing=all(column.gaps for column in read.values()),
        cut=cut,
    )


def _refused_types(model: Any) -> tuple[str, ...]:
    """Scalers round to their input's type, and these two boosters read a category as its code."""
    steps, last = split_pipeline(model)
    if not steps:
        return ("category",) if library_of(last) in (from_lightgbm, from_xgboost) else ()
    scales = any(type(part).__name__.endswith("Scaler") for part in model.get_params().values())
    return ("float32", "float16") if scales and library_of(last) else ()


def _policy_of(model: Compiled) -> Policy:
    task = Task("regression", n_targets=model.n_targets)
    if model.classes_ is not None:
        task = Task("classification").with_classes(model.classes_)
    no_rows = np.empty((0, len(model.schema.columns)))
    made = Provenance("CompiledModel", {}, no_rows, RowHashes(np.empty(0, np.int64), 0.0))
    return Policy(
        model.schema, (Model("reference", model),), (), task, Certificate((), 0.1, 0), made
    )
