"""What the report says about prediction intervals."""

from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from gatewise.core.errors import InputError
from gatewise.core.labels import LabelIndex, as_labels
from gatewise.report import plots
from gatewise.report.coverage import (
    coverage_headline,
    coverage_table,
    coverage_verdict,
    guarantee_and_record,
    refuse_overlap,
    run_length,
)
from gatewise.report.layout import Page, Plot, Section, Table
from gatewise.sets.intervals.batch import ConformalIntervals
from gatewise.sets.intervals.online import OnlineIntervals
from gatewise.sets.intervals.scores import Predictions, check_targets, in_range
from gatewise.stats.arrays import Bools, Floats

N_BANDS = 5


def intervals_page(
    model: ConformalIntervals | OnlineIntervals, prediction: Any, y: Any, **row_data: Any
) -> Page:
    """Test `model`, and return the page. `row_data` goes to `predict` or `replay`."""
    rows = model.score_.check(prediction, row_data.get("scale"))
    values = check_targets(y, len(rows.bands), allow_missing=True)
    calibration = _calibration_scores(model)
    refuse_overlap(np.concatenate(calibration), _test_scores(rows, values))
    if isinstance(model, OnlineIntervals):
        ends, size = deepcopy(model).replay(prediction, y, **row_data), sum(map(len, calibration))
    else:
        ends, size = model.predict(prediction, **row_data), round(model.effective_size_)
    kept = ~np.isnan(values)
    ends, values, alpha = ends[kept], values[kept], model.alpha_
    hits, widths = (ends[:, 0] <= values) & (values <= ends[:, 1]), ends[:, 1] - ends[:, 0]

    tables = []
    if model.groups_ is not None:
        numbers = LabelIndex(model.groups_).positions(as_labels("by", row_data["by"]))[kept]
        names = np.array([*model.groups_, "(not in calibration)"], object)[numbers]
        sizes = dict(zip(model.groups_, map(len, calibration), strict=True))
        tables.append(coverage_table("Group", names, hits, alpha, sizes))
    over_time = partial(plots.hits_over_time, hits, alpha=alpha, window=run_length(hits))
    coverage = Section(
        "Coverage",
        [f"{(~kept).sum():,} rows without a label are left out."] * (not kept.all()),
        [Plot(over_time, "The rows are taken to be in time order.")],
        tables,
    )
    headline = coverage_headline(hits, alpha) | {"Median width": f"{np.median(widths):.4g}"}
    verdict = coverage_verdict(hits, alpha, max(size, 1), tables, "intervals")
    sections = [coverage, _widths(rows.bands[kept], hits, widths)]
    guarantee, about = guarantee_and_record(model, row_data.get("delay", 0))
    return Page("Prediction interval report", guarantee, *verdict, headline, sections, about)


def _calibration_scores(model: ConformalIntervals | OnlineIntervals) -> list[Floats]:
    """Return the scores of each group."""
    if isinstance(model, OnlineIntervals):
        return [buffer.scores for buffer in model.to_state().buffers]
    rows = model.to_state().rows
    if rows.groups is None:
        return [rows.scores]
    return np.split(rows.scores[np.argsort(rows.groups)], np.bincount(rows.groups).cumsum()[:-1])


def _test_scores(rows: Predictions, y: Floats) -> Floats:
    complete = in_range(rows.bands).all(axis=1) & in_range(rows.scales) & in_range(y)
    if not complete.any():
        raise InputError("The test rows must include one with a prediction and a label; got none.")
    scale = None if rows.scale is None else rows.scale[complete]
    return Predictions(rows.bands[complete], scale).scores(y[complete])


def _widths(bands: Floats, hits: Bools, widths: Floats) -> Section:
    finite = np.isfinite(widths)
    if not finite.any():
        return Section("Widths", ["Every interval is infinite."])
    middle, hits, widths = bands[finite].mean(axis=1), hits[finite], widths[finite]
    edges = np.quantile(middle, np.arange(1, N_BANDS) / N_BANDS)
    band, rows = np.searchsorted(edges, middle), []
    for part in (band == number for number in np.unique(band)):
        span = f"{middle[part].min():.4g} to {middle[part].max():.4g}"
        rows.append(
            [span, f"{part.sum():,}", f"{hits[part].mean():.1%}", f"{widths[part].mean():.4g}"]
        )
    paragraphs = [
        f"{(~finite).sum():,} intervals are infinite. The others are {widths.mean():.4g} wide on "
        "average.",
        "No range of predictions has a guarantee of its own. If coverage differs much between "
        "them, calibrate with a scale or with quantiles.",
    ]
    table = Table(("Prediction", "Test rows", "Coverage", "Mean width"), rows)
    return Section("Widths", paragraphs, [], [table])
