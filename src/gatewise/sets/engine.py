"""The arrays behind a stream of sets or intervals, and the ids of its pending rows."""

from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any, Generic, Self, TypeVar

import msgspec
import numpy as np

from gatewise.core.errors import InputError
from gatewise.runtime.jit import as_bytes
from gatewise.sets import stream
from gatewise.sets.buffer import Buffers
from gatewise.sets.online_state import Progress, RowId, StreamSettings
from gatewise.sets.probabilities import block_rows
from gatewise.stats.arrays import Array, Floats, Ints

Settings = TypeVar("Settings", bound=StreamSettings)

_FIRST_CAPACITY = 16


class Engine(Generic[Settings]):
    """Owns what a stream's kernels work on. Its callers check the inputs."""

    kernels: ModuleType  # with `issue`, `settle`, `run` and `LATE_LABEL`
    # The stored forms, whose fields are in the order of `OnlineState` and of its parts.
    state_type: Any
    pending_type: Any
    late_type: Any

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.buffers = Buffers(settings.n_buffers, settings.window)
        self.surplus = np.zeros(settings.n_buffers)
        self._streams = np.zeros(1, stream.STREAM)
        self.stream = self._streams[0]
        self.stream["alpha"] = settings.alpha
        self.stream["step"] = settings.step if settings.feedback else 0.0
        self.stream["growth"] = 1 / (1 - settings.decay)
        self.stream["max_pending"] = settings.max_pending
        self.late_labels: Array = np.zeros(0, self.kernels.LATE_LABEL)
        self._numbers: dict[RowId, int] = {}
        self._allocate(_FIRST_CAPACITY)

    def settle(self, row_id: RowId | None, label: float, label_weight: float) -> int:
        """Learn one row's label, and return the outcome as `stream.settle` does."""
        number = stream.OLDEST if row_id is None else self._numbers.pop(row_id, -1)
        outcome: int = self._settle(number, label, label_weight)
        return outcome

    def replay(
        self, inputs: Array, row_ids: list[RowId], weights: Floats, *feedback: Array
    ) -> Array:
        """Issue checked rows, and settle their labels. `feedback` is what `_schedule` takes."""
        for row_id in self._numbers.keys() & row_ids if self._numbers else ():
            self._check_new(row_id)
        issued = np.empty((len(inputs), *self._issued.shape[1:]), self._issued.dtype)
        numbers = range(self.stream["n_issued"], self.stream["n_issued"] + len(inputs))
        size = block_rows(inputs.shape[1])
        for start in range(0, len(inputs), size):
            rows = slice(start, start + size)
            block = np.ascontiguousarray(inputs[rows], np.float64)
            columns = self._columns(block, (row_ids or numbers)[rows])
            self._schedule(*(column[rows] for column in feedback))
            self._run([*columns, np.array(weights[rows])], issued[rows])
        last = slice(-len(self._waiting), None)
        for row_id, number in zip(row_ids[last], numbers[last], strict=False):
            if self._waits(number):
                self._remember(row_id, number)
        return issued

    def is_pending(self, row_id: RowId) -> bool:
        """Say whether the row with this id waits for its label."""
        return row_id in self._numbers and self._waits(self._numbers[row_id])

    def pending(self) -> Ints:
        """Return the numbers of the rows that wait, oldest first."""
        numbers: Ints = np.arange(self.stream["oldest"], self.stream["n_issued"])
        return numbers.compress(self._waiting["pending"][numbers % len(self._waiting)])

    def to_state(self) -> Any:
        numbers = self.pending()
        late = self.late_labels[np.isin(self.late_labels["row"], numbers)]
        counters = (self.stream[name].item() for name in Progress.__struct_fields__)
        return self.state_type(
            self.settings,
            Progress(*counters),
            [self.buffers.to_state(index) for index in range(len(self.surplus))],
            self.surplus.copy(),
            self._pending_rows(numbers),
            self.late_type(*(late[name].copy() for name in self.late_type.__struct_fields__)),
        )

    @classmethod
    def from_state(cls, state: Any) -> Self:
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
        engine.late_labels = np.zeros(len(state.late_labels.row), cls.kernels.LATE_LABEL)
        for name, column in msgspec.structs.asdict(state.late_labels).items():
            engine.late_labels[name] = column
        return engine

    def _rings(self, capacity: int) -> tuple[Floats, Array]:
        """Return empty arrays for what pending rows keep of their inputs, and what they got."""
        raise NotImplementedError

    def _columns(self, block: Floats, keys: Sequence[RowId]) -> list[Floats]:
        """Return what `run` takes for a block of rows. `keys` are their ids, or else numbers."""
        return [block]

    def _schedule(self, labels: Array, delays: Ints, label_weights: Floats) -> None:
        """Queue the labels of the rows that are about to be issued."""
        queue = np.empty(len(self.late_labels) + len(labels), self.late_labels.dtype)
        queue[: len(self.late_labels)] = self.late_labels
        new = queue[len(self.late_labels) :]
        numbers = self.stream["n_issued"] + np.arange(len(labels))
        new["row"], new["due"] = numbers, numbers + delays
        new["label"], new["weight"] = labels, label_weights
        if (queue["due"][1:] < queue["due"][:-1]).any():
            queue = queue[np.argsort(queue["due"], kind="stable")]
        self.late_labels = queue

    def _run(self, columns: list[Floats], out: Array) -> None:
        done, n_settled = self.kernels.run(self._arrays, *columns, self.late_labels, out)
        self.late_labels = self.late_labels[n_settled:]
        if done < len(out):
            self._grow()
            self._run([column[done:] for column in columns], out[done:])

    def _check_new(self, row_id: RowId) -> None:
        if self.is_pending(row_id):
            raise InputError(f"id must be new; got {row_id!r}, which still waits for its label.")

    def _remember(self, row_id: RowId, number: int) -> None:
        """Note a row's id, and now and then forget those of rows that no longer wait."""
        self._numbers[row_id] = number
        if len(self._numbers) > 2 * len(self._waiting):
            self._numbers = {i: n for i, n in self._numbers.items() if self._waits(n)}

    def _waits(self, number: int) -> bool:
        place = number % len(self._waiting)
        return bool(number >= self.stream["oldest"] and self._waiting[place]["pending"])

    def _pending_rows(self, numbers: Ints) -> Any:
        places = numbers % len(self._waiting)
        ids = {number: row_id for row_id, number in self._numbers.items()}
        return self.pending_type(
            numbers,
            [ids.get(number) for number in numbers.tolist()],
            self._inputs[places],
            self._issued[places],
            self._waiting["weight"][places],
            self._waiting["labelled_before"][places],
        )

    def _grow(self) -> None:
        self._refill(2 * len(self._waiting), self._pending_rows(self.pending()))

    def _refill(self, capacity: int, rows: Any) -> None:
        numbers, ids, inputs, issued, weights, labelled_before = msgspec.structs.astuple(rows)
        self._allocate(capacity)
        places = numbers % capacity
        self._inputs[places], self._issued[places] = inputs, issued
        self._waiting["pending"][places] = True
        self._waiting["weight"][places] = weights
        self._waiting["labelled_before"][places] = labelled_before
        named = zip(ids, numbers.tolist(), strict=True)
        self._numbers = {row_id: number for row_id, number in named if row_id is not None}

    def _allocate(self, capacity: int) -> None:
        self._waiting: Array = np.zeros(capacity, stream.ROW)
        self._inputs, self._issued = self._rings(capacity)
        self._arrays = (
            as_bytes(self._streams),
            self.surplus,
            as_bytes(self.buffers.nodes),
            as_bytes(self.buffers.heads),
            as_bytes(self._waiting),
            self._inputs,
            as_bytes(self._issued),
        )
        self._issue = partial(self.kernels.issue, *self._arrays)
        self._settle = partial(self.kernels.settle, *self._arrays)
