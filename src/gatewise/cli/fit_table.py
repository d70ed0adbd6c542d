"""`gatewise fit` on a table: train a surrogate and a gate."""

from dataclasses import replace
from typing import Any

import polars as pl

from gatewise.cli.fit_input import Tables, read_tables
from gatewise.cli.fit_options import Request, Training
from gatewise.io.tables import read_table
from gatewise.routing.estimators import RoutedClassifier, RoutedRegressor
from gatewise.routing.routed import RoutedModel


def fit_table(request: Request, training: Training) -> tuple[RoutedModel, Tables]:
    target, reference = training.target, training.reference
    labels = [name for name in (target, reference) if name is not None]
    if target == reference:
        raise ValueError("--target and --reference must differ. For agreement, drop --target.")
    kind: Any = "number" if training.task == "regression" else "infer"
    tables = read_tables(request, dict.fromkeys(labels, kind))
    classify = _holds_classes(tables.rows[labels[0]], training.task, request.tolerance)
    if classify:
        tables = _spelled_as_typed(tables, labels, request)

    params: dict[str, Any] = request.gate_params() | {"surrogate": training.surrogate or "auto"}
    if request.tolerance is not None:
        params["tolerance"] = request.tolerance
    model = (RoutedClassifier if classify else RoutedRegressor)(reference, **params)
    columns = tables.features if reference is None else [*tables.features, reference]
    return model.fit(**tables.arguments(X=columns, y=target)), tables


def _holds_classes(values: pl.Series, task: str | None, tolerance: float | None) -> bool:
    if task == "classification" or not values.dtype.is_numeric():
        return True
    if task is None and values.dtype.is_integer() and values.n_unique() <= 2:
        return True
    if tolerance is None:
        raise ValueError(
            f"Column {values.name!r} holds numbers. Pass --tolerance, by how much the cheap "
            "model's error may exceed the reference's, in that column's units; or pass --task "
            "classification."
        )
    return False


def _spelled_as_typed(tables: Tables, labels: list[str], request: Request) -> Tables:
    """Give yes-or-no labels back the table's commonest spelling, so that predictions use it."""
    flags = [name for name in labels if tables.rows[name].dtype == pl.Boolean]
    if not flags:
        return tables
    typed = read_table(request.data, {flags[0]: "text"}, others="skip", options=request.table)[
        flags[0]
    ]
    spelling = {
        value: typed.filter(tables.rows[flags[0]] == value).mode().min() or str(value).lower()
        for value in (False, True)
    }
    spelled = pl.col(flags).replace_strict(spelling)
    held_out = None if tables.held_out is None else tables.held_out.with_columns(spelled)
    return replace(tables, rows=tables.rows.with_columns(spelled), held_out=held_out)
