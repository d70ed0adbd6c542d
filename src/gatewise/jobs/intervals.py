"""Calibrating prediction intervals on one table, and making intervals for another."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gatewise.core.errors import InputError
from gatewise.io.predictions import PredictedRows, PredictionTable
from gatewise.jobs.sets import check_online_settings, describe_figures, write_all
from gatewise.sets.intervals.batch import ConformalIntervals
from gatewise.sets.intervals.online import OnlineIntervals
from gatewise.stats.arrays import Floats

Intervals = ConformalIntervals | OnlineIntervals


@dataclass
class IntervalResults:
    """Turns each batch's intervals into output rows, and counts them."""

    rows: int = 0
    finite: int = 0
    total_width: float = 0.0
    labelled: int = 0
    hits: int = 0

    def frame(self, rows: PredictedRows, ends: Floats) -> pl.DataFrame:
        """Return the output for one batch. An infinite end is an empty cell."""
        lower, upper = ends.T
        finite = np.isfinite(upper - lower)
        self.rows += len(ends)
        self.finite += int(finite.sum())
        self.total_width += float((upper - lower)[finite].sum())
        if rows.y is not None:
            self.labelled += int((~np.isnan(rows.y)).sum())
            self.hits += int(((lower <= rows.y) & (rows.y <= upper)).sum())
        cells = np.where(np.isfinite(ends), ends, np.nan)
        frame = pl.DataFrame(cells, ["lower", "upper"], orient="row").fill_nan(None)
        if rows.ids is None:
            return frame
        return frame.insert_column(0, rows.ids.alias("id") if rows.ids.name in frame else rows.ids)

    def figures(self) -> dict[str, float | None]:
        """Return the totals so far. `width` is the mean of the finite intervals."""
        return {
            "rows": self.rows,
            "width": self.total_width / self.finite if self.finite else None,
            "infinite": self.rows - self.finite,
            "labelled_rows": self.labelled,
            "coverage": self.hits / self.labelled if self.labelled else None,
        }

    def describe(self) -> str:
        """Say the totals in words."""
        return describe_figures(self.figures())


def calibrate_intervals(held_out: PredictionTable, **settings: Any) -> Intervals:
    """Calibrate on a table. `online=True` asks for a stream."""
    online = settings.pop("online", False)
    if names := settings.keys() & {"method", "per_class"}:
        raise InputError(f"`{min(names)}` is for sets, and does not go with intervals.")
    check_online_settings(online, settings)
    rows: Any = held_out.whole()
    intervals = (OnlineIntervals if online else ConformalIntervals)(**settings)
    return intervals.fit(rows.prediction, rows.y, **rows.extras)


def make_intervals(
    intervals: Intervals, table: PredictionTable, output: Path | None, delay: int
) -> IntervalResults:
    """Make an interval for each row, and write them to `output`. A stream learns as it goes."""
    if delay and not isinstance(intervals, OnlineIntervals):
        raise InputError("`delay` needs `online=True`.")
    results = IntervalResults()

    def frames() -> Iterator[pl.DataFrame]:
        for rows in table:
            if isinstance(intervals, OnlineIntervals):
                ends = intervals.replay(rows.prediction, np.asarray(rows.y), delay, **rows.extras)
            else:
                ends = intervals.predict(rows.prediction, **rows.extras)
            yield results.frame(rows, ends)

    write_all(frames(), output)
    return results
