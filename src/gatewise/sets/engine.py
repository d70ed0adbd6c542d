"""The arrays behind `OnlineSets`, the ids of its pending rows, and their stored form."""

from collections.abc import Sequence

import msgspec
import numpy as np

from gatewise.sets import stream
from gatewise.sets.buffer import Buffers
from gatewise.sets.online_state import (
    LateLabels,
    OnlineSettings,
    OnlineState,
    PendingRows,
    Progress,
    RowId,
)
from gatewise.stats.arrays import Array, Bools, Floats, Ints
from gatewise.stats.classes import sum_tolerance

_FIRST_CAPACITY = 16


class Engine:
    """Owns what the kernels of `stream` work on. Its callers check the inputs."""

    def __init__(self, settings: OnlineSettings) -> None:
        self.settings = settings
        n_classes = len(settings.classes)
        self.buffers = Buffers(settings.n_buffers, settings.window)
        self.surplus = np.zeros(settings.n_buffers)
        self._streams = np.zeros(1, stream.STREAM)
        self.stream = self._streams[0]
        self.stream["alpha"] = settings.alpha
        self.stream["step"] = settings.step if settings.feedback else 0.0
        self.stream["growth"] = 1 / (1 - settings.decay)
        self.stream["tolerance"] = sum_tolerance(n_classes)
        self.stream["max_pending"] = settings.max_pending
        self.late_labels: Array = np.zeros(0, stream.LATE_LABEL)
        self.n_skipped = 0
        self._numbers: dict[RowId, int] = {}
        self._allocate(_FIRST_CAPACITY)

    def issue(self, p: Floats, scores: Floats, weight: float) -> Bools | None:
        """Return one row's set, or None if `p` does not hold probabilities."""
        out = np.empty(len(p), np.bool_)
        while (status := stream.issue(*self._arrays, p, scores, weight, out)) == stream.NO_ROOM:
            self._grow()
        return out if status == stream.ISSUED else None

    def settle(self, number: int, label: int, label_weight: float) -> bool:
        """Learn one row's label. Return False if that row is not pending."""
        return stream.settle(*self._arrays, number, label, label_weight)

    def schedule(self, delays: Ints, labels: Ints, label_weights: Floats) -> None:
        """Queue the labels of the rows that `run` is about to issue."""
        queue = np.empty(len(self.late_labels) + len(labels), stream.LATE_LABEL)
        queue[: len(self.late_labels)] = self.late_labels
        new = queue[len(self.late_labels) :]
        new["row"] = self.stream["n_issued"] + np.arange(len(labels))
        new["due"], new["label"], new["weight"] = new["row"] + delays, labels, label_weights
        if (np.diff(queue["due"]) < 0).any():
            queue = queue[np.argsort(queue["due"], kind="stable")]
        self.late_labels = queue

    def run(self, block: Floats, scores: Floats, weights: Floats, out: Bools) -> None:
        """Issue checked rows, and settle the queued labels as they fall due."""
        n_settled, done = np.zeros(1, np.int64), 0
        while True:
            rest = block[done:], scores[done:], weights[done:]
            done += stream.run(*self._arrays, *rest, self.late_labels, n_settled, out[done:])
            if done == len(block):
                break
            self._grow()
        self.late_labels = self.late_labels[n_settled[0] :]

    def remember(self, row_id: RowId, number: int) -> None:
        """Note a row's id, and now and then forget those of rows that no longer wait."""
        self._numbers[row_id] = number
        if len(self._numbers) > 2 * len(self._waiting):
            self._numbers = {i: n for i, n in self._numbers.items() if self._waits(n)}

    def remember_last(self, row_ids: Sequence[RowId]) -> None:
        """Note the ids of the rows issued last."""
        last = int(self.stream["n_issued"]) - 1
        for back in range(min(len(row_ids), len(self._waiting))):
            if self._waits(last - back):
                self.remember(row_ids[-1 - back], last - back)

    def forget(self, row_id: RowId) -> int:
        """Drop an id and return its row's number, or −1 if it is unknown."""
        return self._numbers.pop(row_id, -1)

    def is_pending(self, row_id: RowId) -> bool:
        """Say whether the row with this id waits for its label."""
        return row_id in self._numbers and self._waits(self._numbers[row_id])

    def pending(self) -> Ints:
        """Return the numbers of the rows that wait, oldest first."""
        numbers: Ints = np.arange(self.stream["oldest"], self.stream["n_issued"])
        return numbers[self._waiting["pending"][numbers % len(self._waiting)]]

    def to_state(self) -> OnlineState:
        numbers = self.pending()
        late = self.late_labels[np.isin(self.late_labels["row"], numbers)]
        counters = (self.stream[name].item() for name in Progress.__struct_fields__)
        return OnlineState(
            self.settings,
            Progress(*counters),
            [self.buffers.to_state(index) for index in range(len(self.surplus))],
            self.surplus.copy(),
            self._pending_rows(numbers),
            LateLabels(*(late[name].copy() for name in LateLabels.__struct_fields__)),
            self.n_skipped,
        )

    @classmethod
    def from_state(cls, state: OnlineState) -> "Engine":
        engine = cls(state.settings)
        for index, buffer in enumerate(state.buffers):
            engine.buffers.restore(index, buffer)
        engine.surplus[:] = state.surplus
        for name, value in msgspec.structs.asdict(state.progress).items():
            engine.stream[name] = value
        oldest = int(state.pending.numbers.min(initial=state.progress.n_issued))
        engine.stream["oldest"] = oldest
        span = max(state.progress.n_issued - oldest, _FIRST_CAPACITY)
        engine._refill(1 << (span - 1).bit_length(), state.pending)
        engine.late_labels = np.zeros(len(state.late_labels.row), stream.LATE_LABEL)
        for name, column in msgspec.structs.asdict(state.late_labels).items():
            engine.late_labels[name] = column
        engine.n_skipped = state.n_skipped
        return engine

    def _waits(self, number: int) -> bool:
        place = number % len(self._waiting)
        return bool(number >= self.stream["oldest"] and self._waiting[place]["pending"])

    def _pending_rows(self, numbers: Ints) -> PendingRows:
        places = numbers % len(self._waiting)
        ids = {number: row_id for row_id, number in self._numbers.items()}
        return PendingRows(
            numbers,
            [ids.get(number) for number in numbers.tolist()],
            self._scores[places],
            self._issued[places],
            self._waiting["weight"][places],
            self._waiting["labelled_before"][places],
        )

    def _grow(self) -> None:
        self._refill(2 * len(self._waiting), self._pending_rows(self.pending()))

    def _refill(self, capacity: int, rows: PendingRows) -> None:
        self._allocate(capacity)
        places = rows.numbers % capacity
        self._scores[places], self._issued[places] = rows.scores, rows.sets
        self._waiting["pending"][places] = True
        self._waiting["weight"][places] = rows.weights
        self._waiting["labelled_before"][places] = rows.labelled_before
        named = zip(rows.ids, rows.numbers.tolist(), strict=True)
        self._numbers = {row_id: number for row_id, number in named if row_id is not None}

    def _allocate(self, capacity: int) -> None:
        self._waiting: Array = np.zeros(capacity, stream.ROW)
        self._scores = np.zeros((capacity, len(self.settings.classes)))
        self._issued = np.zeros(self._scores.shape, np.bool_)
        self._arrays = (
            self._streams,
            self.surplus,
            self.buffers.nodes,
            self.buffers.heads,
            self._waiting,
            self._scores,
            self._issued,
        )
