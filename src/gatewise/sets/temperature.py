"""Probabilities that stay calibrated on a drifting stream."""

from collections.abc import Iterable
from copy import deepcopy
from threading import Lock
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from msgspec.structs import astuple
from numpy.typing import ArrayLike

from gatewise.core.checks import as_numbers, check_number, check_weights
from gatewise.core.classes import ClassColumns, not_probabilities, sum_tolerance
from gatewise.core.errors import InputError
from gatewise.core.labels import class_array
from gatewise.sets import temperature_fit as fitting
from gatewise.sets.base import Estimator
from gatewise.sets.online_base import check_delays
from gatewise.sets.probabilities import INVALID, USABLE, check_rows, checked_block, condition
from gatewise.stats.arrays import Array, Bools, Floats, Ints, Label

_LONGEST_DELAY = 10**9


class LateLabels(msgspec.Struct):
    """Replayed rows whose label is still to come, after `due` further rows; the soonest first."""

    proba: Floats
    labels: Ints
    weights: Floats
    due: Ints

    def __post_init__(self) -> None:
        shapes = {self.proba.shape[:-1], self.labels.shape, self.weights.shape, self.due.shape}
        if self.proba.ndim != 2 or len(shapes) > 1:
            raise InputError("each late label must have a row, a weight and a time")

    def at(self, rows: Ints) -> "LateLabels":
        return LateLabels(self.proba[rows], self.labels[rows], self.weights[rows], self.due[rows])


class TemperatureState(msgspec.Struct):
    """What a .gw file keeps of `OnlineTemperature`.

    `losses` has the faded sum of log losses at each temperature 2^(6 − i/4), for i from 0 to 40.
    `anchor` is the temperature of the rows in `fit`.
    """

    decay: float
    classes: list[Label]
    column_names: list[str] | None
    anchor: float
    losses: Floats
    n_labels: int
    late: LateLabels

    def __post_init__(self) -> None:
        check_number("decay", self.decay, most=1)
        check_number("n_labels", self.n_labels, 2.0**62)
        grid, late = fitting.TEMPERATURES, self.late
        if not grid[-1] <= self.anchor <= grid[0]:
            raise InputError(f"the anchor must be from {grid[-1]} to {grid[0]}; got {self.anchor}")
        if self.losses.shape != grid.shape or not (np.abs(self.losses) < 1e100).all():
            raise InputError(f"there must be {len(grid)} finite losses")
        known = (late.labels >= 0) & (late.labels < len(self.classes))
        if late.proba.shape[1] != len(self.classes) or not known.all():
            raise InputError("the late labels must fit the classes")
        checked_block(late.proba, slice(0, None), allow_missing=False)
        check_weights("the late labels' weights", late.weights, len(late.due), most=1)
        check_delays("the late labels' times", late.due, len(late.due), _LONGEST_DELAY)


class OnlineTemperature(Estimator[TemperatureState]):
    """Temperature scaling that is refitted after every label, on the recent ones.

    The probabilities become p^(1/T), normalised, where T has the least log loss on the labels so
    far, each faded by `decay`. The top label never changes. This repairs a model that has become
    too sure or too unsure, and carries no guarantee; for one, pass the result to `OnlineSets`.
    Threads may share it.

    Args:
        decay: The share of its weight that a label loses with each later one. 0 forgets nothing.
        classes: The label that each column stands for, as in `ConformalSets`.

    >>> scaler = OnlineTemperature().fit([[0.9, 0.1]] * 100, [0] * 90 + [1] * 10)
    >>> for label in [0, 0, 1] * 200:  # the model is now right two times in three
    ...     scaler.update([0.9, 0.1], label)
    >>> scaler.predict([0.9, 0.1]).round(1)
    array([0.7, 0.3])
    """

    state_type: ClassVar[Any] = TemperatureState

    def __init__(self, decay: float = 0.01, *, classes: Iterable[Any] | None = None) -> None:
        self.decay = decay
        self.classes = classes
        self._lock = Lock()

    def fit(self, proba: ArrayLike, y: ArrayLike, *, classes: Iterable[Any] | None = None) -> Self:
        """Start from held-out rows, (rows, classes), which all count alike. There may be none."""
        decay = check_number("decay", self.decay, most=1)
        columns = ClassColumns.infer(proba, y, self.classes if classes is None else classes)
        matrix, _ = checked_block(columns.matrix(proba), slice(0, None), allow_missing=False)
        anchor, losses = fitting.start(matrix, columns.positions(y, len(matrix)), decay)
        late = LateLabels(
            matrix[:0].copy(), np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64)
        )
        self._set_state(
            TemperatureState(decay, columns.classes, columns.names, anchor, losses, 0, late)
        )
        return self

    def predict(self, proba: ArrayLike) -> Floats:
        """Rescale one row, (classes,), or many, (rows, classes), in the order of `classes_`.

        A row with a missing value comes back as NaN, for which sets are full.
        """
        self._fitted()
        temperature = self.temperature_
        proba = as_numbers("proba", proba) if isinstance(proba, (list, tuple)) else proba
        if np.ndim(proba) < 2:
            row, _ = self._row(proba)
            fitting.rescale(row, temperature, out := np.empty(len(row)))
            return out
        matrix = self.columns_.matrix(proba)
        scaled = np.empty(matrix.shape)

        def fill(rows: slice, block: Floats, _: Bools) -> None:
            fitting.rescale_all(block, temperature, scaled[rows])

        check_rows(matrix, fill)
        return scaled

    def update(self, p: ArrayLike, label: Any, *, label_weight: float = 1.0) -> None:
        """Learn a row's label, however late. `p` is the classifier's own row, not the rescaled one.

        `label_weight` is as in `OnlineSets.update`. A row with a missing value changes nothing.
        """
        state = self._fitted()
        weight = check_number("label_weight", label_weight, most=1)
        if label is None and not weight:
            return
        (row, usable), position = self._row(p), self.columns_.position(label)
        if usable and weight:
            with self._lock:
                fitting.learn(state.losses, row, position, weight, state.decay)
                state.n_labels += 1
                self.temperature_ = fitting.best(state.losses, state.anchor)

    def replay(
        self,
        proba: ArrayLike,
        y: ArrayLike,
        delay: ArrayLike = 0,
        *,
        label_weights: ArrayLike = 1.0,
    ) -> Floats:
        """Run a log through `predict` and `update`, and return the rescaled rows.

        A row's label comes after `delay` further rows: one number, or one a row. None or NaN in `y`
        means no label. Labels not due by the end come during the next `replay`, so a log may be fed
        in pieces. Bad input changes nothing.
        """
        state = self._fitted()
        block = self.columns_.matrix(proba)
        matrix, missing = checked_block(block, slice(0, None), allow_missing=True)
        n_rows, scaled = len(matrix), np.empty(matrix.shape)
        labels = self.columns_.positions(y, n_rows, allow_missing=True)
        weights = check_weights("label_weights", label_weights, n_rows, most=1)
        due = np.arange(n_rows) + check_delays("delay", delay, n_rows, _LONGEST_DELAY)
        useful = np.flatnonzero((labels >= 0) & (weights > 0) & ~missing)
        new = LateLabels(matrix, labels, weights, due).at(useful)
        with self._lock:
            pairs = zip(astuple(state.late), astuple(new), strict=True)
            joined: list[Array] = [np.concatenate(pair) for pair in pairs]
            late = LateLabels(*joined)
            late = late.at(late.due.argsort(kind="stable"))
            done = fitting.run_log(
                state.losses, state.anchor, state.decay, matrix, astuple(late), scaled
            )
            late.due -= n_rows
            state.late = late.at(np.arange(done, len(late.due)))
            state.n_labels += done
            self.temperature_ = fitting.best(state.losses, state.anchor)
        return scaled

    def describe(self) -> str:
        """Say in a few lines how the temperature is fitted and where it stands."""
        state = self._fitted()
        memory = f"about the last {1 / state.decay:,.0f}" if state.decay else "all"
        return (
            f"An online temperature for {len(state.classes)} classes, fitted to {memory} labels.\n"
            f"It is {self.temperature_:.2f} after {state.n_labels:,} labels, and started at "
            f"{state.anchor:.2f}. Above 1, the classifier is too sure."
        )

    def to_state(self) -> TemperatureState:
        with self._lock:
            return deepcopy(self._fitted())

    @classmethod
    def from_state(cls, state: TemperatureState) -> Self:
        scaler = cls(state.decay, classes=state.classes)
        scaler._set_state(deepcopy(state))
        return scaler

    def _row(self, p: ArrayLike) -> tuple[Floats, bool]:
        row = self.columns_.row(p)
        found = condition(row, sum_tolerance(len(row)))
        if found == INVALID:
            raise not_probabilities(row)
        return row, found == USABLE

    def _set_state(self, state: TemperatureState) -> None:
        self.columns_ = ClassColumns(state.classes, state.column_names)
        self.classes_ = class_array(state.classes)
        self.temperature_ = fitting.best(state.losses, state.anchor)
        self._learned = state
