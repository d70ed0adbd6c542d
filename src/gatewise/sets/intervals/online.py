"""Prediction intervals that keep their coverage on a drifting stream."""

from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from gatewise.core.checks import as_numbers, check_number, check_weights
from gatewise.core.errors import InputError
from gatewise.core.labels import LabelIndex, as_labels
from gatewise.sets.calibration import check_as_fitted, number_groups
from gatewise.sets.intervals.engine import IntervalsEngine
from gatewise.sets.intervals.scores import Predictions, ScoreKind, check_targets, in_range
from gatewise.sets.intervals.state import IntervalSettings, IntervalStreamState
from gatewise.sets.intervals.stream import GROUP, SCALE
from gatewise.sets.online_base import OnlineEstimator, check_id, warn_if_short
from gatewise.sets.online_state import RowId
from gatewise.sets.stream import SETTLED
from gatewise.stats.arrays import Floats, Label

_UNUSABLE = (0.0, 0.0, 1.0, -1.0)  # low, high, scale and group of a row that teaches nothing


class OnlineIntervals(OnlineEstimator[IntervalsEngine]):
    """Prediction intervals from a window of recent scores, with feedback on the level.

    With feedback, the miss rate over T labelled rows is at most `alpha` + (1/η + D)/T on any
    sequence at all: D is the most rows that were pending at once, and η the least `step_` in use.
    With `by` that holds within each group. Without feedback there is a guarantee only for
    exchangeable rows. Threads may share a stream.

    Args:
        alpha: The allowed miss rate.
        window: How many labelled rows to remember, for each group.
        decay: The share of its weight that a score loses with each later label.
        feedback: Move the level after each label: down after a miss, up otherwise.
        step: The size of that move when labels are prompt. It shrinks if they are late or rare.
        max_pending: A row stops waiting for its label after this many later predictions.

    >>> stream = OnlineIntervals(alpha=0.25).fit([10, 20, 30], [11, 18, 33])
    >>> stream.predict(50, id="a7")
    array([47., 53.])
    >>> stream.update(58, id="a7")
    >>> stream.predict(50)
    array([42., 58.])
    """

    state_type: ClassVar[Any] = IntervalStreamState

    def __init__(
        self,
        alpha: float = 0.1,
        window: int = 2048,
        *,
        decay: float = 0.0,
        feedback: bool = True,
        step: float = 0.02,
        max_pending: int = 100_000,
    ) -> None:
        super().__init__()
        self.alpha = alpha
        self.window = window
        self.decay = decay
        self.feedback = feedback
        self.step = step
        self.max_pending = max_pending

    def fit(
        self,
        prediction: ArrayLike,
        y: ArrayLike,
        *,
        scale: ArrayLike | None = None,
        by: ArrayLike | None = None,
        weights: ArrayLike = 1.0,
    ) -> Self:
        """Start afresh from held-out rows, oldest first. There may be none.

        The arguments are those of `ConformalIntervals.fit`. `by` names all groups of the stream.
        """
        held_out = Predictions.check(prediction, scale)
        scores = held_out.scores(y)
        groups, numbers = number_groups(by, len(scores))
        if numbers is None:
            numbers = np.zeros(len(scores), np.int64)
        arguments = self.get_params() | {"feedback": bool(self.feedback)}
        settings = IntervalSettings(**arguments, score=ScoreKind.of(held_out), groups=groups)
        engine = IntervalsEngine(settings)
        ratios = check_weights("weights", weights, len(scores)).copy()
        engine.buffers.extend(numbers, scores, ratios, settings.decay)
        fewest = int(np.bincount(numbers, minlength=1).min())
        whose = "intervals" if groups is None else "the smallest group's intervals"
        warn_if_short(settings, fewest, whose, "infinite")
        self._set_state(engine)
        return self

    def predict(
        self,
        prediction: ArrayLike,
        id: RowId | None = None,
        *,
        scale: float | None = None,
        by: Label | None = None,
        weight: float = 1.0,
    ) -> Floats:
        """Return one row's lower and upper end, (2,), and keep the row until its label comes.

        `prediction` is a number, or a pair of quantiles. `weight` is the row's importance weight.
        A row with a missing value, or of a group that `fit` did not see, gets (−inf, inf).
        """
        engine = self._fitted()
        band = as_numbers("prediction", prediction)
        if band.size != 1 + self.score_.quantiles:
            raise InputError(
                f"prediction must be {self.score_.prediction}; got shape {band.shape}. "
                "replay takes many rows."
            )
        row = self.score_.check(band.reshape(1, -1), None if scale is None else [scale])
        inputs = self._inputs(row, None if by is None else [by])
        weight, id = check_number("weight", weight), None if id is None else check_id(id)
        with self._lock:
            threshold = engine.issue(inputs[0], id, weight)
        return row.intervals(threshold).ravel()

    def update(
        self, y: float | None, id: RowId | None = None, *, label_weight: float = 1.0
    ) -> None:
        """Learn the true value of the row with this `id`, or else of the oldest pending row.

        If only some rows get labels, `label_weight` is the inverse of this row's chance of getting
        one, scaled to at most 1. Zero releases the row and learns nothing, and `y` may be None.
        """
        engine = self._fitted()
        label_weight = check_number("label_weight", label_weight, most=1)
        given: Any = [y]
        value = check_targets(given, 1, allow_missing=not label_weight).item()
        id = None if id is None else check_id(id)
        with self._lock:
            outcome = engine.settle(id, value, label_weight)
        if outcome != SETTLED:
            self._report_unsettled(outcome, id)

    def replay(
        self,
        prediction: ArrayLike,
        y: ArrayLike,
        delay: ArrayLike = 0,
        *,
        scale: ArrayLike | None = None,
        by: ArrayLike | None = None,
        weights: ArrayLike = 1.0,
        label_weights: ArrayLike = 1.0,
        ids: ArrayLike | None = None,
    ) -> Floats:
        """Run a log through the stream, and return the intervals, (rows, 2), as the loop would.

        A row's label comes after `delay` further predictions: one number, or one a row. None or NaN
        in `y` means no label. Labels not due by the end come during the next `replay`, so a log may
        be fed in pieces. Bad input changes nothing.
        """
        rows = self._fitted().settings.score.check(prediction, scale)
        inputs = self._inputs(rows, by)
        values = check_targets(y, len(inputs), allow_missing=True)
        known = ~np.isnan(values)
        thresholds = self._replay(
            inputs,
            values,
            known,
            delay=delay,
            weights=weights,
            label_weights=label_weights,
            ids=ids,
        )
        return rows.intervals(thresholds.ravel())

    @property
    def level_(self) -> float | Floats:
        """The miss rate that the next interval aims at; one for each of `groups_`, if any."""
        levels = self._levels()
        return float(levels[0]) if self.groups_ is None else levels

    def describe(self) -> str:
        """Say in a few lines how the stream is set up and where it stands."""
        settings = self._fitted().settings
        scope = "" if settings.groups is None else f" within each of {len(settings.groups)} groups"
        return self._describe(f"prediction intervals from {settings.score}", scope, "intervals")

    @classmethod
    def from_state(cls, state: IntervalStreamState) -> Self:
        arguments = msgspec.structs.asdict(state.settings)
        del arguments["score"], arguments["groups"]
        intervals = cls(**arguments)
        intervals._set_state(IntervalsEngine.from_state(state))
        return intervals

    def _set_state(self, engine: IntervalsEngine) -> None:
        settings = engine.settings
        self.alpha_, self.score_, self.groups_ = settings.alpha, settings.score, settings.groups
        self._group_numbers, self._learned = LabelIndex(settings.groups or []), engine

    def _inputs(self, rows: Predictions, by: ArrayLike | None) -> Floats:
        """Return what the engine takes: each row's low, high, scale and group number."""
        check_as_fitted("by", by, self.groups_ is not None)
        inputs = np.zeros((len(rows.bands), 4))
        inputs[:, :SCALE], inputs[:, SCALE] = rows.bands, rows.scales
        if by is not None:
            inputs[:, GROUP] = self._group_numbers.positions(as_labels("by", by, len(inputs)))
        inputs[~in_range(inputs).all(axis=1)] = _UNUSABLE
        return inputs
