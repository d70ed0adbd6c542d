"""What a .gw file keeps of `OnlineSets`, and the checks that make any stream safe to run on."""

from typing import Any, Protocol

import msgspec
import numpy as np

from gatewise.core.checks import check_count, check_number, check_rate, check_weights
from gatewise.core.errors import InputError
from gatewise.sets.buffer import BufferState
from gatewise.sets.scores import Scorer
from gatewise.stats.arrays import Bools, Floats, Ints, Label

RowId = int | str

_MAX_PENDING_BYTES = 320 * 2**20
_MAX_COUNT = 2.0**62


def most_pending(n_classes: int) -> int:
    """Return the longest ring of pending rows that fits in 320 MiB. Its length is a power of two.

    A row takes 24 bytes and 9 a class, pending or not, so a small file can ask for the whole ring.
    """
    return 1 << (_MAX_PENDING_BYTES // (24 + 9 * n_classes)).bit_length() >> 1


class StreamSettings(Protocol):
    """The settings that streams of sets and of intervals have in common."""

    @property
    def alpha(self) -> float: ...
    @property
    def window(self) -> int: ...
    @property
    def decay(self) -> float: ...
    @property
    def feedback(self) -> bool: ...
    @property
    def step(self) -> float: ...
    @property
    def max_pending(self) -> int: ...
    @property
    def n_buffers(self) -> int: ...


class OnlineSettings(msgspec.Struct, frozen=True):
    """The constructor's arguments, with the classes and defaults filled in."""

    alpha: float
    scorer: Scorer
    classes: list[Label]
    column_names: list[str] | None
    per_class: bool
    window: int
    decay: float
    feedback: bool
    step: float
    max_pending: int

    def __post_init__(self) -> None:
        check_settings(self)
        if self.max_pending > (most := most_pending(len(self.classes))):
            raise InputError(
                f"max_pending must be at most {most} with {len(self.classes)} classes; "
                f"got {self.max_pending}."
            )

    @property
    def n_buffers(self) -> int:
        return len(self.classes) if self.per_class else 1


class Progress(msgspec.Struct):
    """The stream's counters, named as in `stream.STREAM`."""

    n_issued: int
    n_expired: int
    n_skipped: int
    labelled: float
    last_label: int
    damping: float

    def __post_init__(self) -> None:
        for name, value in msgspec.structs.asdict(self).items():
            check_number(name, value, _MAX_COUNT)


class PendingRows(msgspec.Struct):
    """The rows that wait for a label, oldest first. A row without probabilities has NaN scores."""

    numbers: Ints
    ids: list[RowId | None]
    scores: Floats
    sets: Bools
    weights: Floats
    labelled_before: Floats

    def __post_init__(self) -> None:
        check_pending(self)
        if np.isinf(self.scores).any():
            raise InputError("pending rows must have finite scores")


class LateLabels(msgspec.Struct):
    """Labels that `replay` was given but that are not due yet, named as in `stream.LATE_LABEL`."""

    due: Ints
    row: Ints
    label: Ints
    weight: Floats

    def __post_init__(self) -> None:
        if any(part.shape != (self.due.size,) for part in msgspec.structs.astuple(self)):
            raise InputError("late labels must have columns of one length")
        check_weights("late labels' weights", self.weight, len(self.due), most=1)


class OnlineState(msgspec.Struct):
    """A whole stream."""

    settings: OnlineSettings
    progress: Progress
    buffers: list[BufferState]
    surplus: Floats
    pending: PendingRows
    late_labels: LateLabels

    def __post_init__(self) -> None:
        check_stream(self)
        shape = (len(self.pending.ids), len(self.settings.classes))
        if not self.pending.scores.shape == self.pending.sets.shape == shape:
            raise InputError(f"pending scores and sets must have the shape {shape}")
        if ((self.late_labels.label < 0) | (self.late_labels.label >= shape[1])).any():
            raise InputError("a late label is not among the classes")


def check_settings(settings: StreamSettings) -> None:
    """Refuse settings that no stream can run on."""
    check_rate("alpha", settings.alpha)
    check_rate("step", settings.step)
    check_count("window", settings.window, least=1)
    check_number("decay", settings.decay, most=0.5)
    check_count("max_pending", settings.max_pending, least=1)


def check_pending(rows: Any) -> None:
    """Check the columns that `PendingRows` shares with the pending rows of intervals."""
    count = len(rows.ids)
    columns = (rows.numbers, rows.weights, rows.labelled_before)
    if any(column.shape != (count,) for column in columns):
        raise InputError("pending rows must have columns of one length")
    if (rows.numbers[1:] <= rows.numbers[:-1]).any():
        raise InputError("pending rows must be in order")
    check_weights("pending weights", rows.weights, count)
    check_weights("pending label counts", rows.labelled_before, count)


def check_stream(state: Any) -> None:
    """Check that the parts of an `OnlineState`, or of a stream of intervals, fit together."""
    settings, pending, n_issued = state.settings, state.pending, state.progress.n_issued
    if not (len(state.buffers),) == state.surplus.shape == (settings.n_buffers,):
        raise InputError(f"expected {settings.n_buffers} buffers, each with its surplus")
    if not np.isfinite(state.surplus).all():
        raise InputError("a surplus must be finite")
    first = max(n_issued - settings.max_pending, 0)
    if ((pending.numbers < first) | (pending.numbers >= n_issued)).any():
        raise InputError("pending rows must be among the last max_pending rows issued")
    if (pending.labelled_before > state.progress.labelled).any():
        raise InputError("pending rows cannot have seen more labels than the stream")
