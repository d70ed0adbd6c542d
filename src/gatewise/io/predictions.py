"""Finding a regressor's predictions, the true values and other columns in a table for intervals."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gatewise.core.errors import InputError
from gatewise.io.probabilities import ColumnOptions, place, refuse_gaps, respelled
from gatewise.io.tables import Kind, TableOptions, read_batches
from gatewise.sets.intervals.batch import ConformalIntervals
from gatewise.sets.intervals.online import OnlineIntervals
from gatewise.sets.intervals.scores import LARGEST, LEAST_SCALE
from gatewise.stats.arrays import Floats


@dataclass(frozen=True)
class PredictionColumns:
    """A regressor's columns. For saved intervals, each is by default named like its option.

    Args:
        prediction: The column of a regressor's predictions. It asks for intervals, not sets.
        lower: With --upper, in place of --prediction: the column of a predicted low quantile.
        upper: The column of a predicted high quantile.
        scale: A column of how large each row's error is expected to be.
    """

    prediction: str | None = None
    lower: str | None = None
    upper: str | None = None
    scale: str | None = None

    def bands(self) -> list[str]:
        """Return the column of predictions, or the two of quantiles."""
        if self.prediction and not (self.lower or self.upper):
            return [self.prediction]
        if self.lower and self.upper and not self.prediction:
            return [self.lower, self.upper]
        raise InputError("Intervals need either `prediction`, or both `lower` and `upper`.")

    def for_fitted(self, intervals: ConformalIntervals | OnlineIntervals) -> "PredictionColumns":
        """Fill in the default names of the columns that these intervals were calibrated with."""
        score = intervals.score_
        needed = ["lower", "upper"] if score.quantiles else ["prediction"]
        needed += ["scale"] if score.normalised else []
        given = {option: name for option, name in vars(self).items() if name}
        if unused := given.keys() - needed:
            raise InputError(f"`{min(unused)}` does not go with intervals from {score}.")
        return PredictionColumns(**{option: option for option in needed} | given)


@dataclass(frozen=True)
class PredictedRows:
    """Consecutive rows of a table. `extras` holds `scale`, `by` and `weights`, where named."""

    prediction: Floats
    y: Floats | None  # NaN for an empty cell
    ids: pl.Series | None
    extras: dict[str, Any]


class PredictionTable:
    """A file of a regressor's predictions. Without `intervals` it is a calibration file."""

    def __init__(
        self,
        path: Path,
        predicted: PredictionColumns | None,
        named: ColumnOptions,
        options: TableOptions | None,
        intervals: ConformalIntervals | OnlineIntervals | None = None,
        *,
        needs_labels: bool = True,
    ) -> None:
        if named.prefix:
            raise InputError("`prefix` is for probabilities, and does not go with intervals.")
        predicted = predicted or PredictionColumns()
        if intervals is not None:
            predicted = predicted.for_fitted(intervals)
            if (intervals.groups_ is None) != (named.by is None):
                raise InputError("Pass `by` if, and only if, calibration was by group.")
        self.path, self._named, self._options = path, named, options
        self._bands, self._scale = predicted.bands(), predicted.scale
        self._calibrates = intervals is None
        self._groups = (intervals.groups_ if intervals else None) or []
        if named.label in self._bands:
            raise InputError(f"The column {named.label!r} cannot be both `label` and a prediction.")
        numbers = [*self._bands, self._scale, named.weight, named.label if needs_labels else None]
        self._required: dict[str, Kind] = {name: "text" for name in (named.id, named.by) if name}
        self._required |= {name: "number" for name in numbers if name}

    def __iter__(self) -> Iterator[PredictedRows]:
        first = 0
        for frame in self._frames():
            yield self._rows(frame, first)
            first += frame.height

    def whole(self) -> PredictedRows:
        """Return all rows at once."""
        frame = pl.concat(self._frames())
        if frame.is_empty():
            raise InputError(f"{self.path} has no rows.")
        return self._rows(frame, 0)

    def _frames(self) -> Iterator[pl.DataFrame]:
        optional: dict[str, Kind] = {"id": "text", self._named.label: "number"}
        return read_batches(
            self.path, self._required, optional=optional, others="skip", options=self._options
        )

    def _rows(self, frame: pl.DataFrame, first: int) -> PredictedRows:
        named, extras = self._named, dict[str, Any]()
        complete = [*self._bands, self._scale, named.label, named.by] if self._calibrates else []
        for name in [*complete, named.weight]:
            refuse_gaps(self.path, frame, name, first)
        if self._scale is not None:
            extras["scale"] = self._numbers(frame[self._scale], first, least=LEAST_SCALE)
        if named.by is not None:
            extras["by"] = respelled(frame[named.by].cast(pl.String), self._groups).to_numpy()
        if named.weight is not None:
            extras["weights"] = self._numbers(frame[named.weight], first, least=0)
        bands = np.column_stack([self._numbers(frame[name], first) for name in self._bands])
        y = self._numbers(frame[named.label], first) if named.label in frame else None
        return PredictedRows(bands, y, frame.get_column(named.id or "id", default=None), extras)

    def _numbers(self, column: pl.Series, first: int, least: float = -LARGEST) -> Floats:
        values = np.array(column.to_numpy(), np.float64)
        if len(wrong := np.flatnonzero((values < least) | (values > LARGEST))):
            raise InputError(
                f"{place(self.path, first + wrong[0])} has {values[wrong[0]]:g} in the column "
                f"{column.name!r}, which must be from {least:g} to {LARGEST:g}."
            )
        return values
