"""What a .gw file keeps of `OnlineIntervals`, and the checks that make it safe to run on."""

import msgspec
import numpy as np

from gatewise.core.errors import InputError
from gatewise.sets.buffer import BufferState
from gatewise.sets.intervals.scores import LEAST_SCALE, ScoreKind, in_range
from gatewise.sets.intervals.stream import GROUP, SCALE
from gatewise.sets.online_state import (
    LateLabels,
    Progress,
    RowId,
    check_pending,
    check_settings,
    check_stream,
)
from gatewise.stats.arrays import Floats, Ints, Label

MOST_PENDING = 2**22  # 256 MiB, at 64 bytes a row


class IntervalSettings(msgspec.Struct, frozen=True):
    """The constructor's arguments, and what `fit` was given."""

    alpha: float
    window: int
    decay: float
    feedback: bool
    step: float
    max_pending: int
    score: ScoreKind
    groups: list[Label] | None

    def __post_init__(self) -> None:
        check_settings(self)
        if self.max_pending > MOST_PENDING:
            raise InputError(f"max_pending must be at most {MOST_PENDING}; got {self.max_pending}.")
        if self.groups == []:
            raise InputError("by must name at least one group; got no rows.")

    @property
    def n_buffers(self) -> int:
        return 1 if self.groups is None else len(self.groups)


class PendingIntervals(msgspec.Struct):
    """The rows that wait for a label, oldest first. `inputs` is as in `intervals.stream`."""

    numbers: Ints
    ids: list[RowId | None]
    inputs: Floats
    thresholds: Floats
    weights: Floats
    labelled_before: Floats

    def __post_init__(self) -> None:
        check_pending(self)
        if (self.inputs.shape, self.thresholds.shape) != ((len(self.ids), 4), (len(self.ids), 1)):
            raise InputError("a pending row must have four inputs and one threshold")
        if not in_range(self.inputs).all() or (self.inputs[:, SCALE] < LEAST_SCALE).any():
            raise InputError("pending rows must have finite inputs and positive scales")


class LateValues(LateLabels):
    """True values that `replay` was given but that are not due yet."""

    label: Floats  # type: ignore[assignment]


class IntervalStreamState(msgspec.Struct):
    """A whole stream."""

    settings: IntervalSettings
    progress: Progress
    buffers: list[BufferState]
    surplus: Floats
    pending: PendingIntervals
    late_labels: LateValues

    def __post_init__(self) -> None:
        check_stream(self)
        if not np.isin(self.pending.inputs[:, GROUP], range(-1, self.settings.n_buffers)).all():
            raise InputError("a pending row is not of one of the groups")
        if not in_range(self.late_labels.label).all():
            raise InputError("late labels must be finite")
