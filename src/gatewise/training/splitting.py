"""From the arguments of `fit` and `calibrate` to samples that cannot void a certificate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from gatewise.core.checks import check_weights
from gatewise.core.errors import InputError, LeakageError
from gatewise.core.labels import as_labels, respell
from gatewise.core.logged import read_log
from gatewise.core.task import Task
from gatewise.runtime.features import frames
from gatewise.runtime.features.opaque import Opaque
from gatewise.runtime.features.schema import Rows, Schema
from gatewise.runtime.policy import Policy
from gatewise.runtime.provenance import RowHashes
from gatewise.stats.arrays import Array, Bools
from gatewise.training import leakage
from gatewise.training.importing.inputs import widened
from gatewise.training.samples import Sample

RECALIBRATION_SHARE = 0.2
LATEST_SHARE = 0.15
MOST_LATEST = 10_000


class Data(NamedTuple):
    """The arguments as the user passed them; `suffix` completes their names in messages.

    `labels` are the rows' classes in a logged task, and `extras` are checked already.
    """

    X: Any = None
    y: Any = None
    groups: Any = None
    answers: Any = None
    suffix: str = ""
    extras: Mapping[str, Array] = {}
    sample_weight: Any = None
    labels: Any = None


class Split(NamedTuple):
    """The parts of the user's rows. `validation` is only there to fit a recalibration.

    If the rows are in the order of a date, the `latest` of them are kept out of training.
    """

    training: Sample
    validation: Sample | None
    calibration: Sample
    seen: RowHashes
    latest: Sample | None = None


@dataclass(frozen=True)
class SampleReader:
    """Checks the user's rows and outcomes, and splits them.

    Attributes:
        models: The names of all models. A table of quality must have those that are `needed`.
        y_name: What the user calls the outcomes.
        answers_column: The column of X, if any, that holds the reference's answers.
        repeats, text, reference: The estimator's arguments.
    """

    task: Task
    models: Sequence[str]
    needed: Sequence[str]
    y_name: str = "y"
    answers_column: str | None = None
    repeats: str = "auto"
    text: str | Sequence[str] | None = None
    reference: Any = None

    @classmethod
    def of(cls, policy: Policy, y_name: str = "y") -> Self:
        """Return the reader of further rows for a fitted policy."""
        made, names = policy.provenance, (policy.names, policy.used_names)
        return cls(policy.task, *names, y_name, made.columns.answers, made.params["repeats"])

    def split(
        self, data: Data, held_out: Data, size: object, validate: bool, rng: np.random.Generator
    ) -> Split:
        """Part the rows, unless the user `held_out` some."""
        self._check_pairing(data, held_out)
        text = [self.text] if isinstance(self.text, str) else self.text
        flat = None
        if not isinstance(data.X, Opaque) and frames.is_flat_text(data.X):
            flat = str(getattr(data.X, "name", None) or "text")
        everything = self.read(Schema.infer(self._features(data.X), text, flat), data)
        training, calibration, validation = self._cluster_copies(everything), None, None
        distinct = training is not everything
        is_latest = latest_rows(everything.rows) if held_out.X is None else None
        if held_out.X is None:
            training, calibration = training.split(size, rng)
        if is_latest is not None:
            training = training[np.flatnonzero(~is_latest[training.positions])]
        if validate:
            training, validation = training.split(RECALIBRATION_SHARE, rng)

        # Even the schema is a choice, so it is made again from the training rows alone.
        first = everything.rows.schema
        text = [first.names[position] for position in first.text_positions]
        table = training.rows.table
        schema = widened(Schema.infer(table, text, flat), table, self.reference)
        encoded = schema.read(everything.rows.table)
        hashes = leakage.fingerprint(encoded)
        training = _encoded_as(training, encoded)
        validation = None if validation is None else _encoded_as(validation, encoded)
        used = [part for part in (training, validation) if part is not None]
        groups = [part.clusters for part in used if part.clusters is not None]
        seen = leakage.remember(
            np.concatenate([hashes[part.positions] for part in used]),
            distinct=distinct,
            groups=None if data.groups is None else np.unique(np.concatenate(groups)),
            table=leakage.hash_table(hashes, everything.y),
        )
        if calibration is None:
            calibration = self.read_fresh(schema, held_out, seen)
            leakage.refuse_unlike(training.rows, calibration.rows)
            return Split(training, validation, calibration, seen)
        latest = None
        if is_latest is not None:
            latest = _encoded_as(everything[np.flatnonzero(is_latest)], encoded)
        return Split(training, validation, _encoded_as(calibration, encoded), seen, latest)

    def read_fresh(self, schema: Schema, data: Data, seen: RowHashes) -> Sample:
        """Read rows that the user held out, and refuse them if the models trained on them."""
        sample = self.read(schema, data)
        hashes = leakage.fingerprint(sample.rows)
        leakage.refuse_overlap(seen, hashes, "the rows held out", "trained")
        # Where rows repeat by chance, only the table as a whole gives them away.
        if seen.table == leakage.hash_table(hashes, sample.y):
            raise LeakageError("The rows held out are the very rows that it was trained on.")
        if seen.groups is not None and sample.clusters is not None:
            known = np.flatnonzero(np.isin(sample.clusters, seen.groups))
            if len(known):
                raise LeakageError(
                    f"The group {np.asarray(data.groups).item(known[0])!r} is in both the training "
                    "rows and these, which would void the certificate. Keep each group on one side."
                )
        if seen.distinct:
            sample = sample[np.flatnonzero(~leakage.matches(seen, hashes))]
        if not len(sample):
            raise LeakageError("There is no row here that is not also a training row.")
        return self._cluster_copies(sample, always=seen.distinct)

    def read(self, schema: Schema, data: Data) -> Sample:
        """Check one set of arguments against the schema and against each other."""
        table = (
            schema.select(data.X)
            if schema.is_opaque
            else frames.as_table(data.X, f"X{data.suffix}")
        )
        rows = schema.read(table)

        def checked(argument: str, values: Any) -> Array | None:
            name = argument + data.suffix
            array = None if values is None else self._read_outcomes(name, values, len(rows))
            if array is not None and len(array) != len(rows):
                raise InputError(
                    f"X{data.suffix} has {len(rows):,} rows, but {name} has {len(array):,}."
                )
            return array

        y, answers = checked(self.y_name, data.y), checked("answers", data.answers)
        if y is None and not self.task.predicts:
            raise InputError(f"{self.y_name}{data.suffix} must hold the rows' outcomes; got None.")
        if answers is None and self.answers_column is not None:
            answers = self.logged_answers(table)
        extras = {**data.extras}
        if data.sample_weight is not None:
            name = f"sample_weight{data.suffix}"
            extras["weight"] = check_weights(name, data.sample_weight, len(rows))
            if not extras["weight"].any():
                raise InputError(f"{name} must not be zero for all rows: no weight is above zero.")
        if data.labels is not None:
            labels = as_labels(f"labels{data.suffix}", data.labels, len(rows))
            extras["labels"] = respell(labels, self.task.classes)
        sample = Sample(rows, y, answers, positions=np.arange(len(rows)), extras=extras)
        if data.groups is None:
            return sample
        clusters = leakage.hash_labels(as_labels(f"groups{data.suffix}", data.groups, len(rows)))
        return replace(sample, clusters=clusters, population="rows from distinct groups")

    def logged_answers(self, table: frames.Table) -> Array:
        """Return the reference's answers from a table that is meant to hold them."""
        assert self.answers_column is not None
        values = frames.take_column(table, *frames.locate(table, [self.answers_column]))
        return self.task.read_answers(f"Column {self.answers_column!r}", values)

    def _read_outcomes(self, name: str, values: Any, n_rows: int) -> Array:
        if self.task.predicts:
            return self.task.read_answers(name, values)
        return read_log(name, values, n_rows, self.models, self.needed)

    def _features(self, X: Any) -> frames.Table:
        table = frames.as_table(X)
        if self.answers_column is not None:
            logged = frames.locate(table, [self.answers_column])
            table = frames.take_columns(
                table, [j for j in range(table.shape[1]) if j not in logged]
            )
        if not len(table) or (not table.shape[1] and not isinstance(table, Opaque)):
            raise InputError(
                f"X has {len(table):,} rows and {table.shape[1]} feature(s) (shape={table.shape}) "
                "while a minimum of 1 is required."
            )
        return table

    def _cluster_copies(self, sample: Sample, always: bool = False) -> Sample:
        rows = sample.rows
        if sample.clusters is not None or self.repeats == "traffic":
            return sample
        hashes = leakage.fingerprint(rows)
        if rows.schema.text_positions:
            return replace(sample, clusters=hashes, population="distinct texts")
        if always or self.repeats == "distinct" or leakage.has_copies(rows.matrix, hashes):
            return replace(sample, clusters=hashes, population="distinct rows")
        return sample

    def _check_pairing(self, data: Data, held_out: Data) -> None:
        for name, given, held in (
            (self.y_name, data.y, held_out.y),
            ("groups", data.groups, held_out.groups),
            ("answers", data.answers, held_out.answers),
            ("sample_weight", data.sample_weight, held_out.sample_weight),
            ("labels", data.labels, held_out.labels),
        ):
            if (held is not None) != (given is not None and held_out.X is not None):
                raise InputError(f"Pass {name}_cal if, and only if, you pass X_cal and {name}.")


def latest_rows(rows: Rows) -> Bools | None:
    """Mark the rows with the latest dates, if the rows are in the order of a date column.

    That date may be one of birth rather than of the event, so it never decides who calibrates.
    """
    for position, column in enumerate(rows.schema.columns):
        dates = rows.matrix[:, position]
        known = dates[np.isfinite(dates)] if column.kind == "date" else dates[:0]
        if len(known) < 50 or not np.ptp(known):
            continue
        # A log's rows can come a little out of turn, so only the order of 50 parts counts.
        steps = np.diff([np.median(part) for part in np.array_split(known, 50)])
        if steps.any() and ((steps >= 0).all() or (steps <= 0).all()):
            start = np.quantile(known, 1 - min(LATEST_SHARE, MOST_LATEST / len(known)))
            for latest in (dates >= start, dates > start):
                if 0 < latest.mean() <= 0.5:
                    return latest
    return None


def _encoded_as(part: Sample, whole: Rows) -> Sample:
    """Give a part of the user's table the encoding that its rows have in the `whole`."""
    return replace(part, rows=Rows(whole.schema, whole.matrix[part.positions], part.rows.table))
