"""Fitting a router on a file: a table with a target, or a log of models that already ran."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gatewise.core.checks import check_models
from gatewise.core.costs import Bill
from gatewise.core.errors import InputError
from gatewise.evaluate.alternatives import Alternatives, alternatives
from gatewise.evaluate.timing import Speed, measure_speed
from gatewise.io.features import feature_kinds, is_informative
from gatewise.io.logs import REQUEST, Log, LogReader, Requests, Summary
from gatewise.io.required import read_filled
from gatewise.io.tables import Kind, Others, TableOptions
from gatewise.jobs.compile import compile_file
from gatewise.jobs.fit_options import Features, Holdout, Training
from gatewise.routing.base import BaseRouter
from gatewise.routing.estimators import RoutedClassifier, RoutedRegressor
from gatewise.routing.routed import RoutedModel
from gatewise.routing.router import Ladder, Router
from gatewise.runtime.policy import Policy
from gatewise.runtime.provenance import CallLayout

# Whole numbers with more distinct values than this are amounts, unless the user says otherwise.
MOST_NUMBERED_CLASSES = 100


class Fitted(NamedTuple):
    """A policy, and what it saves on its calibration rows. `bill` is None without costs.

    `logs` says what was found in the "log" and in a "calibration_log", if such were read.
    `alternatives` are measured on the calibration rows too, given each model's quality and cost.
    """

    policy: Policy
    speed: Speed
    bill: Bill | None
    logs: dict[str, Summary]
    alternatives: Alternatives | None


class _Tables(NamedTuple):
    """The rows to fit on, the rows held out if there are any, and the names of the features.

    From a log, `logs` holds the outcomes of the rows, and then those of any that are held out.
    """

    rows: pl.DataFrame
    held_out: pl.DataFrame | None
    features: list[str]
    logs: tuple[Requests, ...] = ()


@dataclass(frozen=True)
class FitJob:
    """`params` are further arguments of the estimator, such as its promises and its tolerance."""

    data: Path
    params: dict[str, Any]
    columns: Features
    holdout: Holdout
    table: TableOptions | None

    def run(self, training: Training, log: Log, calls: CallLayout | None = None) -> Fitted:
        """Fit on a table if `training` names a target or a reference, and otherwise on a `log`.

        With `calls`, the log has a row for each call.
        """
        from_table = bool(training.target or training.reference)
        mixed = (log, calls) != (Log(), None) if from_table else training != Training()
        if mixed or not (from_table or log.models or log.safe):
            raise InputError(
                "Say what to learn from: either a table, with `target` or `reference`, or a log, "
                "with `models` or `safe`. Their options do not mix."
            )
        if calls is not None and not (self.columns.prompt or self.columns.features):
            by_request = replace(self, columns=replace(self.columns, prompt=(REQUEST,)))
            return by_request.run(training, log, calls)
        reader = LogReader(log, calls, self.table)
        router, tables = self._fit_table(training) if from_table else self._fit_log(reader)
        router.remember_columns(weights=self.holdout.sample_weight)
        policy, chosen = router.policy_, np.asarray(router.calibration_rows_)
        held = tables.rows if tables.held_out is None else tables.held_out
        X, bill, others = held[chosen].select(tables.features), None, None
        if tables.logs and (last := tables.logs[-1]).cost is not None:
            cost, by = last.cost[chosen], None if last.versus is None else last.versus[chosen]
            bill, others = (
                policy.bill(X, cost),
                alternatives(policy, X, last.quality[chosen], cost, by=by),
            )
        elif log.versus is not None:
            raise InputError("`versus` compares at equal cost, and needs `cost` or `prices`.")
        summaries = zip(("log", "calibration_log"), (r.summary for r in tables.logs), strict=False)
        return Fitted(policy, measure_speed(policy, X), bill, dict(summaries), others)

    def _fit_table(self, training: Training) -> tuple[BaseRouter, _Tables]:
        target, reference = training.target, training.reference
        if target == reference:
            raise InputError("`target` and `reference` must differ. For agreement, drop `target`.")
        if reference is not None and Path(reference).suffix and Path(reference).is_file():
            return self._fit_to_model(training, Path(reference))
        labels = [name for name in (target, reference) if name is not None]
        tables = self._read(
            dict.fromkeys(labels, "number" if training.task == "regression" else "infer")
        )
        types = {tables.rows[name].dtype for name in labels}
        if pl.Boolean in types and len(types) > 1:  # such as True and False beside yes and no
            tables = self._read(dict.fromkeys(labels, "flag"))
        classify = self._holds_classes(tables.rows[labels[0]], training.task)
        router = self._routed_model(training, reference, classify)
        X = tables.features if reference is None else [*tables.features, reference]
        return router.fit(**self._arguments(tables, X=X, y=target)), tables

    def _fit_to_model(self, training: Training, path: Path) -> tuple[BaseRouter, _Tables]:
        """Read the columns that the model does, and as it does."""
        target, holdout, chosen = training.target, self.holdout, self.columns
        others = [target, holdout.groups, holdout.sample_weight, *chosen.ignore]
        model = compile_file(path, self.data, chosen.features, filter(None, others), self.table)
        kinds = feature_kinds(model.to_policy())
        outcomes: dict[str, Kind] = {} if target is None else {target: "infer"}
        tables = self._read(outcomes, kinds, all_columns=False)
        tables = tables._replace(features=list(dict.fromkeys([*kinds, *tables.features])))
        task = training.task or ("classification" if hasattr(model, "predict_proba") else None)
        classify = task == "classification"
        if task is None and target is not None and tables.rows[target].n_unique() <= 2:
            classify = self._holds_classes(tables.rows[target], task)  # it may give margins
        router = self._routed_model(training, model, classify)
        return router.fit(**self._arguments(tables, X=tables.features, y=target)), tables

    def _routed_model(self, training: Training, reference: Any, classify: bool) -> RoutedModel:
        params = self._params()
        params["surrogate"] = training.surrogate or "auto"
        if classify:
            return RoutedClassifier(reference, guard_proba=training.guard_proba, **params)
        return RoutedRegressor(reference, **params)

    def _fit_log(self, reader: LogReader) -> tuple[BaseRouter, _Tables]:
        log = reader.log
        if log.safe is not None:
            if log != Log(safe=log.safe, labels=log.labels) or "tolerance" in self.params:
                raise InputError("`safe` takes the place of `models`, its options and `tolerance`.")
            tables = self._read(log.label_kinds(), all_columns=not self.columns.prompt, log=reader)
            router = Router(**self._params()).fit(**self._log_arguments(reader, tables, "safe"))
            router.remember_columns(classes=log.labels)
            return router, tables

        models, confidence = check_models(log.models), reader.confidence_columns()
        signals: dict[str, Kind] = dict.fromkeys(confidence.values(), "number")
        tables = self._read(log.label_kinds(), signals, all_columns=False, log=reader)
        if "keep_recall" in self.params:
            _refuse_unscored_reference(tables.logs[-1].summary)
        kind, name = (Router, "safe") if len(models) == 2 else (Ladder, "quality")
        router = kind(
            models=models,
            confidence=confidence or None,
            quality_range=log.quality_range or (0.0, 1.0),
            **self._params(),
        )
        router.fit(**self._log_arguments(reader, tables, name), cost=tables.logs[0].cost)
        router.remember_columns(quality=log.quality or "{}", cost=log.cost, classes=log.labels)
        if reader.calls is not None:
            router.remember_columns(
                calls=reader.calls, confidence=log.confidence, prices=log.prices
            )
        return router, tables

    def _log_arguments(self, reader: LogReader, tables: _Tables, name: str) -> dict[str, Any]:
        """Return `fit`'s arguments, with the outcomes under `name`."""
        outcomes = zip((name, f"{name}_cal"), map(reader.outcomes, tables.logs), strict=False)
        return self._arguments(tables, X=tables.features, labels=reader.log.labels) | dict(outcomes)

    def _params(self) -> dict[str, Any]:
        holdout, size = self.holdout, self.holdout.calibration_size
        is_count = size is not None and size >= 1 and size % 1 == 0
        return self.params | {
            "calibration_size": int(size or 0) if is_count else size,
            "certify_by": holdout.certify_by,
            "recalibration": holdout.recalibration,
            "repeats": holdout.repeats,
            "text": self.columns.prompt or None,
            "embedding": self.columns.embedding,
            "random_state": holdout.seed,
            "verbose": True,
        }

    def _arguments(self, tables: _Tables, **columns: Any) -> dict[str, Any]:
        """Return `fit`'s arguments. Each keyword is a column, a list of columns, or None."""
        columns |= {"groups": self.holdout.groups, "sample_weight": self.holdout.sample_weight}
        parts = {"": tables.rows} | ({} if tables.held_out is None else {"_cal": tables.held_out})
        return {
            name + suffix: rows[column]
            for suffix, rows in parts.items()
            for name, column in columns.items()
            if column is not None
        }

    def _read(
        self,
        outcomes: Mapping[str, Kind],
        signals: Mapping[str, Kind] = {},
        all_columns: bool = True,
        log: LogReader | None = None,
    ) -> _Tables:
        """Read the data. `outcomes` must be filled in and are never features; `signals` are.

        A `log` reads its models' outcomes besides.
        """
        chosen, holdout = self.columns, self.holdout
        named: dict[str, Kind] = dict.fromkeys(chosen.features, "infer")
        named |= {**dict.fromkeys(chosen.prompt, "text"), **signals}
        if holdout.certify_by is not None:
            named.setdefault(holdout.certify_by, "infer")
        logged = {} if log is None else log.outcome_kinds(log.log.models)
        if clash := set(named) & {*outcomes, *logged, *chosen.ignore}:
            raise InputError(
                f"The column {min(clash)!r} cannot be a feature and have another role."
            )
        needed = dict(outcomes)
        if holdout.groups is not None:
            needed.setdefault(holdout.groups, named.get(holdout.groups, "text"))
        if holdout.sample_weight is not None:
            needed[holdout.sample_weight] = "number"
        ignored = chosen.ignore if log is None or log.calls is None else ()
        optional: dict[str, Kind] = {**dict.fromkeys(ignored, "text"), **named}
        others: Others = "infer" if all_columns and not chosen.features else "skip"
        logs: list[Requests] = []

        def read(
            path: Path, filled: dict[str, Kind], with_gaps: dict[str, Kind], others: Others
        ) -> pl.DataFrame:
            if log is None:
                return read_filled(path, filled, with_gaps, others=others, options=self.table)
            logs.append(log.read(path, filled, with_gaps, others=others))
            return logs[-1].X

        rows = read(self.data, needed, optional, others)
        unnamed = set(rows.columns) - {*optional, *needed, *logged}
        features = [
            name
            for name in rows.columns
            if name in named or (name in unnamed and is_informative(self.data, rows[name]))
        ]
        if not features:
            raise InputError(
                "No column is left for the gate to read. Name some with `features` or `prompt`."
            )
        if holdout.calibration is None:
            return _Tables(rows, None, features, tuple(logs))
        filled, with_gaps = ({n: _kind_of(rows[n]) for n in names} for names in (needed, features))
        held_out = read(holdout.calibration, filled, with_gaps, "skip")
        return _Tables(rows, held_out, features, tuple(logs))

    def _holds_classes(self, values: pl.Series, task: str | None) -> bool:
        if task == "classification" or not values.dtype.is_numeric():
            return True
        if task is None and values.dtype.is_integer() and values.n_unique() <= 2:
            return True
        asked = self.params.keys()
        if task is None and asked & {"max_drop", "keep_recall"}:
            return True
        few_values = values.dtype.is_integer() and values.n_unique() <= MOST_NUMBERED_CLASSES
        if task is None and few_values and not asked & {"tolerance", "max_error_growth"}:
            raise InputError(
                f"Column {values.name!r} holds a few whole numbers, which could be classes or "
                "amounts. Pass `task='classification'` or `task='regression'`, or a `tolerance`."
            )
        return False


def _refuse_unscored_reference(summary: Summary) -> None:
    """To count the reference as right would add rows on which the cheap model keeps its recall."""
    name = str(summary.reference)
    if count := summary.failed.get(name, 0) + summary.unscored.get(name, 0):
        raise InputError(
            f"`keep_recall` is about the rows that {name!r} gets right, but it has no score on "
            f"{count:,} of {summary.n_requests:,}. Score those too."
        )


def _kind_of(column: pl.Series) -> Kind:
    if column.dtype.is_numeric():
        return "number"
    if column.dtype.is_temporal():
        return "date"
    return "flag" if column.dtype == pl.Boolean else "text"
