"""What the pages on sets and on intervals say alike. `hits` marks the rows that were covered."""

import math
from collections import Counter
from typing import Any

import numpy as np
from scipy.special import bdtrc
from scipy.stats import betabinom

from gatewise.core.errors import InputError
from gatewise.core.promises.base import percent
from gatewise.report.layout import Mood, Table
from gatewise.report.rates import Rate
from gatewise.sets.metrics import rolling_share
from gatewise.sets.online_base import OnlineEstimator
from gatewise.stats.arrays import Array, Bools, Floats, Label
from gatewise.stats.quantile import ROUND_DOWN

MOST_LISTED = 500


def run_length(hits: Bools) -> int:
    """Return over how many rows in a row to show the coverage."""
    return max(min(500, len(hits) // 5), len(hits) // 50, 1)


def coverage_headline(hits: Bools, alpha: float) -> dict[str, str]:
    """Return the figures at the top of the page."""
    window = run_length(hits)
    return {
        "Test rows": f"{len(hits):,}",
        f"Coverage (target {percent(1 - alpha)})": f"{hits.mean():.1%}",
        f"Worst {window:,} rows": f"{rolling_share(hits, window).min():.1%}",
    }


def guarantee_and_record(model: Any, delay: Any) -> tuple[str, dict[str, str]]:
    """Return what `model` guarantees, and the page's record of what was tested."""
    about, lines = {"Model": type(model).__name__}, model.describe().splitlines()
    if isinstance(model, OnlineEstimator):
        late = f"with each label {np.mean(delay):g} rows late"
        about["Replay"] = f"{late}, from this state: {lines.pop()}"
    return " ".join(lines), about


def coverage_verdict(
    hits: Bools, alpha: float, n_calibration: float, tables: list[Table], what: str
) -> tuple[str, Mood]:
    """Say whether `what` was tested, "sets" or "intervals", met the target."""
    found = f"{hits.sum():,} of {len(hits):,} {what} hold the true label: {hits.mean():.1%}."
    advice = f"The data may have changed. Calibrate on fresh rows, or use {what} that learn online."
    if falls_short(int(hits.sum()), len(hits), alpha, n_calibration):
        return f"The test rows fall short of the target. {found} {advice}", "bad"
    for table in tables:
        if table.marked:
            where = f"{table.header[0].lower()} {table.rows[table.marked[0]][0]!r}"
            return f"The test rows fall short of the target in {where}. {found} {advice}", "bad"
    if hits.mean() >= 1 - alpha:
        return f"The test rows meet the target. {found}", "good"
    return f"The test rows are under the target by no more than chance explains. {found}", "open"


def coverage_table(
    kind: str, names: Array, hits: Bools, alpha: float, promised: dict[Label, int]
) -> Table:
    """List the least covered first, and mark those that were `promised` more."""
    totals, covered = Counter(names.tolist()), Counter(names[hits].tolist())
    rows, marked = list[list[object]](), []
    for name in sorted(totals, key=lambda name: covered[name] / totals[name])[:MOST_LISTED]:
        rate = Rate(covered[name], totals[name])
        if name in promised and falls_short(*rate, alpha, promised[name], len(promised)):
            marked.append(len(rows))
        rows.append([name, f"{rate.total:,}", str(rate), rate.span])
    return Table((kind, "Test rows", "Coverage", "95% interval"), rows, marked=marked)


def falls_short(
    n_covered: int, n_test: int, alpha: float, n_calibration: float, n_tried: int = 1
) -> bool:
    """Tell whether so few are covered that chance explains it in under 1% of `n_tried` looks.

    The guarantee is an average over calibrations, so the number of misses is beta-binomial.
    """
    allowed = math.floor((n_calibration + 1) * alpha / ROUND_DOWN)
    if not allowed or n_covered >= (1 - alpha) * n_test:
        return False
    chance = betabinom.cdf(n_covered, n_test, n_calibration + 1 - allowed, allowed)
    return bool(chance < 0.01 / n_tried)


def refuse_overlap(calibration: Floats, test: Floats) -> None:
    """Recognise calibration rows by the scores that only one of them has.

    A fresh row hits such a score about as often as a calibration row has exactly one twin.
    """
    values, counts = np.unique(calibration.astype(np.float32), return_counts=True)
    chance = 3 * (2 * np.count_nonzero(counts == 2) + 6) / max(len(calibration), 1)
    n_seen = int(np.isin(values[counts == 1], test.astype(np.float32)).sum())
    same = len(values) > 10 and np.array_equal(calibration.astype("f4"), test.astype("f4"))
    if same or (n_seen and chance < 1 and bdtrc(n_seen - 1, len(test), chance) < 1e-4):
        raise InputError(
            "These rows include those that the model was calibrated on, so they would make the "
            "coverage look right whatever it is. Use rows that calibration has never seen."
        )
