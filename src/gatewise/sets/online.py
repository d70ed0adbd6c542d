"""Prediction sets that keep their coverage on a drifting stream."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from gatewise.core.checks import check_number, check_weights
from gatewise.core.classes import ClassColumns
from gatewise.core.labels import class_array
from gatewise.core.seeds import RandomState
from gatewise.sets.online_base import OnlineEstimator, check_id, warn_if_short
from gatewise.sets.online_state import OnlineSettings, OnlineState, RowId
from gatewise.sets.probabilities import check_rows
from gatewise.sets.scores import Scorer
from gatewise.sets.sets_engine import SetsEngine
from gatewise.sets.stream import SETTLED
from gatewise.stats.arrays import Bools, Floats


class OnlineSets(OnlineEstimator[SetsEngine]):
    """Prediction sets from a window of recent scores, with feedback on the level.

    With feedback, the miss rate over T labelled rows is within (1/η + D)/T of `alpha` on any
    sequence at all: D is the most rows that were pending at once, and η the least `step_` in use.
    With `per_class` that holds within each class. Rows whose label never comes are not covered,
    unless the labelled ones are a random sample with their `label_weight`.
    Without feedback there is a guarantee only for exchangeable rows. Threads may share a stream.

    Args:
        alpha: The allowed miss rate.
        window: How many labelled rows a buffer holds.
        decay: The share of its weight that a score loses with each later label.
        feedback: Move the level after each label: down after a miss, up otherwise.
        step: The size of that move when labels are prompt. It shrinks if they are late or rare.
        per_class: Keep a buffer and a level for each class.
        max_pending: A row stops waiting for its label after this many later predictions. By
            default 100,000, or fewer if their scores would take over 128 MB.

    The other arguments are those of `ConformalSets`.

    >>> stream = OnlineSets(alpha=0.25).fit([[0.9, 0.1], [0.2, 0.8], [0.7, 0.3]], [0, 1, 0])
    >>> stream.predict([0.75, 0.25], id="a7")
    array([ True, False])
    >>> stream.update(1, id="a7")
    >>> stream.predict([0.75, 0.25])
    array([ True,  True])
    """

    state_type: ClassVar[Any] = OnlineState

    def __init__(
        self,
        alpha: float = 0.1,
        window: int = 2048,
        *,
        decay: float = 0.0,
        feedback: bool = True,
        step: float = 0.03,
        per_class: bool = False,
        max_pending: int | None = None,
        method: str = "lac",
        classes: Iterable[Any] | None = None,
        randomized: bool = False,
        random_state: RandomState = 0,
        raps_penalty: float = 0.01,
        raps_free_ranks: int = 2,
    ) -> None:
        self.alpha = alpha
        self.window = window
        self.decay = decay
        self.feedback = feedback
        self.step = step
        self.per_class = per_class
        self.max_pending = max_pending
        self.method = method
        self.classes = classes
        self.randomized = randomized
        self.random_state = random_state
        self.raps_penalty = raps_penalty
        self.raps_free_ranks = raps_free_ranks
        super().__init__()

    def fit(
        self,
        proba: ArrayLike,
        y: ArrayLike,
        *,
        weights: ArrayLike = 1.0,
        classes: Iterable[Any] | None = None,
    ) -> Self:
        """Start afresh from held-out rows, (rows, classes), oldest first. There may be none."""
        columns = ClassColumns.infer(proba, y, self.classes if classes is None else classes)
        settings = OnlineSettings(
            self.alpha,
            Scorer.of(self),
            columns.classes,
            columns.names,
            bool(self.per_class),
            self.window,
            self.decay,
            bool(self.feedback),
            self.step,
            min(100_000, 2**24 // len(columns)) if self.max_pending is None else self.max_pending,
        )
        matrix = columns.matrix(proba)
        labels = columns.positions(y, len(matrix))
        engine = SetsEngine(settings)
        engine.buffers.extend(
            labels if self.per_class else np.zeros_like(labels),
            settings.scorer.of_labels(matrix, labels),
            check_weights("weights", weights, len(matrix)).copy(),
            settings.decay,
        )
        warn_if_short(settings, len(matrix), "sets", "full")
        self._set_state(engine, columns)
        return self

    def predict(self, p: ArrayLike, id: RowId | None = None, *, weight: float = 1.0) -> Bools:
        """Return one row's set as booleans, (classes,), and keep the row until its label comes.

        `weight` is the row's importance weight. A row with a missing value gets the full set.
        """
        engine = self._learned or self._fitted()
        row = self.columns_.row(p)
        if type(weight) is not float or weight != 1:
            weight = check_number("weight", weight)
        if id is not None and type(id) not in (str, int):
            id = check_id(id)
        with self._lock:
            return engine.issue(row, id, weight)

    def update(self, label: Any, id: RowId | None = None, *, label_weight: float = 1.0) -> None:
        """Learn the true label of the row with this `id`, or else of the oldest pending row.

        If only some rows get labels, `label_weight` is the inverse of this row's chance of getting
        one, scaled to at most 1; `ReviewBudget` gives it. Zero releases the row and learns nothing.
        """
        engine = self._learned or self._fitted()
        if type(label_weight) is not float or label_weight != 1:
            label_weight = check_number("label_weight", label_weight, most=1)
        position = 0 if label is None and not label_weight else self.columns_.position(label)
        if id is not None and type(id) not in (str, int):
            id = check_id(id)
        with self._lock:
            outcome = engine.settle(id, position, label_weight)
        if outcome != SETTLED:
            self._report_unsettled(outcome, id)

    def replay(
        self,
        proba: ArrayLike,
        y: ArrayLike,
        delay: ArrayLike = 0,
        *,
        weights: ArrayLike = 1.0,
        label_weights: ArrayLike = 1.0,
        ids: ArrayLike | None = None,
    ) -> Bools:
        """Run a log through the stream, and return the sets, (rows, classes), as the loop would.

        A row's label comes after `delay` further predictions: one number, or one a row. None or NaN
        in `y` means no label. Labels not due by the end come during the next `replay`, so a log may
        be fed in pieces. Bad input changes nothing.
        """
        self._fitted()
        matrix = self.columns_.matrix(proba)
        check_rows(matrix)
        labels = self.columns_.positions(y, len(matrix), allow_missing=True)
        return self._replay(
            matrix,
            labels,
            labels >= 0,
            delay=delay,
            weights=weights,
            label_weights=label_weights,
            ids=ids,
        )

    @property
    def level_(self) -> float | Floats:
        """The miss rate that the next set aims at; one for each class with `per_class`."""
        levels = self._levels()
        return levels if self._fitted().settings.per_class else float(levels[0])

    def describe(self) -> str:
        """Say in a few lines how the stream is set up and where it stands."""
        settings = self._fitted().settings
        what = f"{settings.scorer} prediction sets for {len(settings.classes)} classes"
        return self._describe(what, " within each class" if settings.per_class else "", "sets")

    @classmethod
    def from_state(cls, state: OnlineState) -> Self:
        arguments = msgspec.structs.asdict(state.settings)
        scorer, names = arguments.pop("scorer"), arguments.pop("column_names")
        sets = cls(**arguments, **scorer.arguments())
        sets._set_state(SetsEngine.from_state(state), ClassColumns(state.settings.classes, names))
        return sets

    def _set_state(self, engine: SetsEngine, columns: ClassColumns) -> None:
        self.columns_, self.classes_ = columns, class_array(columns.classes)
        self.alpha_, self.groups_, self._learned = engine.settings.alpha, None, engine
