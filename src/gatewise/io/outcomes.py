"""Reading a policy's test rows, with their outcomes and their costs."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from gatewise.core.checks import listed
from gatewise.core.errors import InputError
from gatewise.core.labels import LabelIndex
from gatewise.io.features import feature_kinds, is_informative
from gatewise.io.logs import Log, LogReader, Requests
from gatewise.io.probabilities import respelled
from gatewise.io.required import read_filled
from gatewise.io.tables import Kind, TableOptions
from gatewise.runtime.policy import Policy
from gatewise.runtime.provenance import CallLayout, OutcomeColumns
from gatewise.stats.arrays import Label


@dataclass(frozen=True)
class OutcomeOptions:
    """Where the outcomes are.

    Args:
        target: The column of true values. By default the one that the model was fitted on.
        reference: The column of the reference's answers, if the file does not hold the reference.
        tolerance: With a log of models, the tolerance that the router was fitted with, if its file
            lacks it.
        groups: A column that marks related rows. One of each counts.
    """

    target: str | None = None
    reference: str | None = None
    tolerance: float | None = None
    groups: str | None = None


class TestRows(NamedTuple):
    """The `arguments` of `write_report`, and in words the `source` of the outcomes.

    `notes` says what was paired, left out or filled in.
    """

    arguments: dict[str, Any]
    source: str
    notes: str = ""


@dataclass(frozen=True)
class TestFile:
    """A table of test rows for a policy. Columns that the user does not name are those of `fit`."""

    policy: Policy
    path: Path
    options: TableOptions | None

    def read(self, named: OutcomeOptions, log: Log, calls: CallLayout | None = None) -> TestRows:
        policy, known = self.policy, self.policy.provenance.columns
        log = self._completed(named, log, calls)
        own_names = dict(zip(log.models, policy.names, strict=True))
        used = [model for model in log.models if own_names[model] in policy.used_names]
        needed: dict[str, Kind] = {} if named.groups is None else {named.groups: "text"}
        needed |= log.label_kinds() | ({} if known.weights is None else {known.weights: "number"})
        costs: dict[str, Any]
        if policy.task.predicts:
            rows, test = self._read_labels(named, needed | log.cost_kinds(used))
            costs = log.price_by_model() or {m: rows[c] for m, c in log.cost_columns(used).items()}
        else:
            reader = LogReader(log, calls, self.options)
            requests, test = self._read_log(named, reader, needed, used)
            rows, costs = requests.X, {} if requests.cost is None else requests.cost.to_dict()
        arguments = test.arguments | {
            "cascade": log.confidence is not None and not policy.confidence_columns,
            "X": rows.select(policy.feature_names),
        }
        if costs:
            arguments["cost"] = {own_names[model]: cost for model, cost in costs.items()}
        columns_of = {"groups": named.groups, "labels": log.labels, "sample_weight": known.weights}
        return test._replace(arguments=arguments | {k: rows[c] for k, c in columns_of.items() if c})

    def _read_log(
        self, named: OutcomeOptions, reader: LogReader, needed: dict[str, Kind], used: list[str]
    ) -> tuple[Requests, TestRows]:
        policy, log = self.policy, reader.log
        if log.quality is None and log.safe is None and reader.calls is None:
            taken, hint = needed | log.cost_kinds(used), "`safe`, or pass `models`"
            safe = policy.provenance.columns.labels or self._spare(taken, hint, (False, True))
            log = replace(log, safe=safe)
        reader = replace(reader, log=replace(log, quality_range=policy.task.quality_range))
        requests = reader.read(self.path, needed, feature_kinds(policy), models=used)
        y, notes = reader.outcomes(requests), requests.summary.describe()
        if log.safe is not None:
            return requests, TestRows({"y": y}, f"the column {log.safe!r}", notes)
        if reader.calls is None:
            source = f"the columns {listed(list(log.quality_columns(used).values()))}"
        else:
            source = f"each call's {log.quality!r}"
        tolerance = policy.task.tolerance if named.tolerance is None else named.tolerance
        y = {policy.names[log.models.index(model)]: quality for model, quality in y.items()}
        y[policy.names[-1]] -= tolerance - policy.task.tolerance
        return requests, TestRows(
            {"y": y, "versus": requests.versus},
            f"{source}, with a tolerance of {tolerance:g}",
            notes,
        )

    def _completed(self, named: OutcomeOptions, log: Log, calls: CallLayout | None) -> Log:
        """Refuse options that do not apply, and fill in those that the file remembers."""
        policy, known = self.policy, self.policy.provenance.columns
        allowed = ["groups", "cost", "prices", "target", "reference"]
        if calls is not None and policy.task.predicts:
            raise InputError("`format` is for a router that was fitted on a log.")
        if calls is not None and known.calls is not None:
            log = _as_fitted(log, known, new_prices=calls.token_prices != known.calls.token_prices)
        if not policy.task.predicts:
            from_log = log.models or (known.quality and not log.safe) or len(policy.models) > 2
            from_log = from_log or calls is not None
            allowed[3:] = [
                "confidence",
                *(("models", "quality", "tolerance", "versus") if from_log else ["safe"]),
            ]
            allowed.append("labels")
            log = replace(log, labels=log.labels or known.classes)
            if from_log and calls is None:
                log = replace(log, quality=log.quality or known.quality or "{}")
        for name, value in (vars(named) | vars(log)).items():
            if value not in (None, ()) and name not in allowed:
                options = ", ".join(f"`{each}`" for each in allowed)
                raise InputError(f"`{name}` does not apply here. This file takes {options}.")
        renamed = len(log.models) == len(policy.models) == 2
        if log.models and not renamed and list(log.models) != policy.names:
            raise InputError(f"`models` must stand for {policy.names}; got {list(log.models)}.")
        return replace(log, models=log.models or tuple(policy.names))

    def _read_labels(
        self, named: OutcomeOptions, needed: dict[str, Kind]
    ) -> tuple[pl.DataFrame, TestRows]:
        """Read the truth, unless agreement was certified, and any logged answers."""
        policy, known, columns = self.policy, self.policy.provenance.columns, {}
        classes = policy.task.classes
        kinds: dict[type, Kind] = {str: "text", bool: "flag"}
        kind = kinds.get(type(classes[0]), "number") if classes else "number"
        if policy.task.n_targets > 1:
            raise InputError("A model of several targets is tested in Python, with write_report.")
        if logged := named.reference or known.answers:
            columns["answers"] = logged
        elif not policy.reference.is_at_hand:
            raise InputError(
                f"The file does not hold the reference ({policy.reference.description}). Name a "
                "column of its answers with `reference`."
            )
        if not policy.task.agreement:
            taken = needed | dict.fromkeys(columns.values(), kind)
            columns["y"] = named.target or known.labels or self._spare(taken, "`target`", classes)
        if clash := set(columns.values()) & set(policy.feature_names):
            raise InputError(f"The column {min(clash)!r} is a feature, and cannot hold outcomes.")
        rows = self._read(needed | dict.fromkeys(columns.values(), kind))
        arguments = {name: rows[column] for name, column in columns.items()}
        if kind == "text":
            arguments = {name: respelled(cells, classes) for name, cells in arguments.items()}
        source = f"the column {columns['y']!r}" if "y" in columns else "the reference's answers"
        return rows, TestRows(arguments, source)

    def _read(self, needed: dict[str, Kind]) -> pl.DataFrame:
        return read_filled(self.path, needed, feature_kinds(self.policy), options=self.options)

    def _spare(self, taken: dict[str, Kind], option: str, labels: tuple[Label, ...]) -> str:
        """Return the one column with no other role that holds `labels`, or without them numbers."""
        known = taken | feature_kinds(self.policy)
        rows = read_filled(self.path, {}, known, others="infer", options=self.options)
        others = [name for name in rows.columns if name not in known]
        spare = [
            n for n in others if _holds(rows[n], labels) and is_informative(self.path, rows[n])
        ]
        if len(spare) != 1:
            raise InputError(
                f"Name the column of outcomes with {option}. Besides the features, {self.path} has "
                f"{listed(others)}."
            )
        return spare[0]


def _as_fitted(log: Log, known: OutcomeColumns, new_prices: bool) -> Log:
    """Fill in the fields of a log of calls. Any costs that the user gives replace the old ones."""
    if not (log.cost or log.prices or new_prices):
        log = replace(log, cost=known.cost, prices=known.prices)
    quality, confidence = log.quality or known.quality, log.confidence or known.confidence
    return replace(log, quality=quality, confidence=confidence)


def _holds(column: pl.Series, labels: tuple[Label, ...]) -> bool:
    if not labels:
        return column.dtype.is_numeric()
    if column.dtype == pl.Boolean:
        return len(labels) == 2
    positions = LabelIndex(labels, ignore_case=True).positions(column.drop_nulls().to_numpy())
    return bool(2 * (positions >= 0).sum() > len(positions))
