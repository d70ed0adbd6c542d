"""Finding the probabilities, labels and other columns in a table for prediction sets."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gatewise.core.checks import listed
from gatewise.core.classes import ProbabilityError
from gatewise.core.errors import InputError
from gatewise.core.labels import LabelIndex
from gatewise.io.tables import Kind, TableOptions, read_batches, read_table
from gatewise.sets.batch import ConformalSets
from gatewise.sets.online import OnlineSets
from gatewise.stats.arrays import Array, Floats, Ints, Label


@dataclass(frozen=True)
class ColumnOptions:
    """What the columns hold. Probability columns are named after their class, like cat or p_cat.

    Args:
        label: The column of true labels or values.
        prefix: How the probability columns' names start, such as p_. By default the labels tell.
        id: A column to copy to the output. By default the one called id, if there is one.
        by: A column of groups. Each group gets its own threshold.
        weight: A column of importance weights, for a covariate shift.
    """

    label: str = "label"
    prefix: str = ""
    id: str | None = None
    by: str | None = None
    weight: str | None = None


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of a table. `extras` holds `by` and `weights`, as the library names them."""

    first: int
    proba: Floats
    labels: Ints | None  # positions among the classes, and −1 for an empty cell
    ids: pl.Series | None
    extras: dict[str, Any]


class ProbabilityTable:
    """A file with one column of probabilities for each class.

    Without `sets` it is a calibration file: its labels tell which class each column stands for.
    """

    def __init__(
        self,
        path: Path,
        named: ColumnOptions,
        options: TableOptions | None,
        sets: ConformalSets | OnlineSets | None = None,
        *,
        needs_labels: bool = True,
    ) -> None:
        if sets is not None and (sets.groups_ is None) != (named.by is None):
            raise InputError("Pass `by` if, and only if, the sets were calibrated by group.")
        self.path, self._named, self._options = path, named, options
        self._groups = (sets.groups_ if sets else None) or []
        self._optional: dict[str, Kind] = {named.label: "text", named.id or "id": "text"}
        given: list[tuple[str | None, Kind]] = [(named.id, "text"), (named.by, "text")]
        given += [(named.weight, "number"), (named.label if needs_labels else None, "text")]
        self._required = {name: kind for name, kind in given if name is not None}
        if sets is None:
            labels = read_table(path, {named.label: "text"}, others="skip", options=options)
            if labels.is_empty():
                raise InputError(f"{path} has no rows to calibrate on.")
            found = self._find_columns(labels.to_series().drop_nulls().unique(maintain_order=True))
            self.names, self.classes = list(found), list[Label](found.values())
        else:
            self.classes, names = sets.columns_.classes, sets.columns_.names
            self.names = names if names and not named.prefix else self._columns_of(self.classes)
        self._required |= dict.fromkeys(self.names, "number")

    def __iter__(self) -> Iterator[Rows]:
        first = 0
        for frame in self._frames(self._required, "skip"):
            yield self._rows(frame, first)
            first += frame.height

    def whole(self) -> Rows:
        """Return all rows at once, each of which must have a label."""
        frame = pl.concat(self._frames(self._required, "skip"))
        refuse_gaps(self.path, frame, self._named.label, 0)
        refuse_gaps(self.path, frame, self._named.by, 0)
        return self._rows(frame, 0)

    def as_classes(self, labels: Ints | None) -> Array:
        """Return the classes that `Rows.labels` stands for, with None for an empty cell."""
        return np.array([*self.classes, None], object)[labels]

    @contextmanager
    def explaining(self, rows: Rows) -> Iterator[None]:
        """Restate the library's complaint about a row of `rows` in terms of this file."""
        try:
            yield
        except ProbabilityError as error:
            raise InputError(
                f"{place(self.path, rows.first + (error.row or 0))} {error.problem} The columns "
                f"read as probabilities are {listed(self.names)}; `prefix` picks others."
            ) from error

    def _frames(self, required: dict[str, Kind], others: Any) -> Iterator[pl.DataFrame]:
        return read_batches(
            self.path, required, optional=self._optional, others=others, options=self._options
        )

    def _rows(self, frame: pl.DataFrame, first: int) -> Rows:
        named, extras = self._named, {}
        if named.by is not None:
            extras["by"] = respelled(frame[named.by], self._groups).to_numpy()
        if named.weight is not None:
            refuse_gaps(self.path, frame, named.weight, first)
            extras["weights"] = frame[named.weight].to_numpy()
        labels = self._labels(frame[named.label], first) if named.label in frame else None
        proba = pl.DataFrame([frame.get_column(name) for name in self.names])
        ids = frame.get_column(named.id or "id", default=None)
        return Rows(first, proba.to_numpy(order="c"), labels, ids, extras)

    def _labels(self, column: pl.Series, first: int) -> Ints:
        found = positions(column, self.classes)
        if len(unknown := np.flatnonzero(column.is_not_null().to_numpy() & (found < 0))):
            row = int(unknown[0])
            raise InputError(
                f"{place(self.path, first + row)} has the label {column[row]!r}, which is none "
                f"of the classes {listed(self.classes)}. Name each probability column after its "
                "class."
            )
        return found

    def _find_columns(self, labels: Iterable[str]) -> dict[str, str]:
        """Map each probability column to its class, which is its name without the prefix."""
        sample, labels = next(self._frames(self._required, "text")), list(labels)
        taken = self._required | self._optional
        names = [column.name for column in sample if column.name not in taken]
        prefix = self._named.prefix.lower() or _commonest_prefix(names, labels)
        names = [name for name in names if name.lower().startswith(prefix)]
        endings = LabelIndex([name[len(prefix) :] for name in names], ignore_case=True)
        matched = {label: endings[label] for label in labels}
        found = {}
        for position, name in enumerate(names):
            ending = name[len(prefix) :]
            spellings = [label for label, column in matched.items() if column == position]
            if spellings:
                found[name] = ending if ending in spellings else spellings[0].removesuffix(".0")
            elif prefix or sample[name].str.contains("[0-9]").any():
                found[name] = ending  # a class that no label names, unlike a column of remarks
        if len(found) < 2:
            raise InputError(
                f"{self.path} must have a column of probabilities for each of two or more classes; "
                f"found {listed(list(found))} among {listed(sample.columns)}."
            )
        return found

    def _columns_of(self, classes: Sequence[Label]) -> list[str]:
        spelled = [str(label) for label in classes]
        columns = {label: name for name, label in self._find_columns(spelled).items()}
        if missing := [label for label in spelled if label not in columns]:
            raise InputError(
                f"{self.path} has no probability column for {listed(missing)}; found "
                f"{listed(list(columns.values()))}. `prefix` says how their names start."
            )
        return [columns[label] for label in spelled]


def refuse_gaps(path: Path, frame: pl.DataFrame, name: str | None, first: int) -> None:
    """Refuse an empty cell in the column `name`, if one is named. `frame` starts at row `first`."""
    if name is not None and frame[name].has_nulls():
        row = first + frame[name].is_null().arg_true()[0]
        raise InputError(f"{place(path, row)} has no value in the column {name!r}.")


def place(path: Path, row: int) -> str:
    """Say where a row is, for a message."""
    return f"{path}: row {row + 1} of the data"


def positions(cells: pl.Series, labels: Sequence[Label]) -> Ints:
    """Return each text cell's position among `labels`, or −1."""
    index = LabelIndex(labels, ignore_case=True)
    found = {cell: index[cell] for cell in cells.drop_nulls().unique()}
    return np.asarray(cells.replace_strict(found, default=-1, return_dtype=pl.Int64).fill_null(-1))


def respelled(cells: pl.Series, labels: Sequence[Label]) -> pl.Series:
    """Write the text cells that name one of `labels` as that label is written."""
    index = LabelIndex(labels, ignore_case=True)
    return cells.replace({c: str(labels[index[c]]) for c in cells.unique() if index[c] >= 0})


def _commonest_prefix(names: list[str], labels: list[str]) -> str:
    """Return the start that, put before a label, spells the most column names."""
    endings = LabelIndex(labels, ignore_case=True)
    counts = Counter(
        name[:cut].lower() for name in names for cut in range(len(name)) if endings[name[cut:]] >= 0
    )
    return max(counts, key=lambda prefix: (counts[prefix], -len(prefix)), default="")
