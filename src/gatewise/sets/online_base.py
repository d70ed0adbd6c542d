"""What `OnlineSets` and `OnlineIntervals` share: pending rows, late labels and the level."""

import warnings
from collections import Counter
from threading import Lock
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from gatewise.core.checks import check_weights
from gatewise.core.errors import InputError, InputTypeError
from gatewise.core.labels import as_labels
from gatewise.sets.base import Estimator
from gatewise.sets.engine import Engine
from gatewise.sets.online_state import RowId, StreamSettings
from gatewise.sets.stream import SKIPPED, current_level
from gatewise.stats.arrays import Array, Floats, Ints
from gatewise.stats.quantile import rows_needed

AnyEngine = TypeVar("AnyEngine", bound=Engine[Any])


class OnlineEstimator(Estimator[AnyEngine]):
    """An estimator whose engine is used under a lock, so that threads may share it."""

    def __init__(self) -> None:
        self._lock = Lock()

    def is_pending(self, id: RowId) -> bool:
        """Say whether the row with this id waits for its label."""
        with self._lock:
            return self._fitted().is_pending(check_id(id))

    @property
    def n_pending_(self) -> int:
        """How many rows wait for a label."""
        with self._lock:
            return len(self._fitted().pending())

    @property
    def step_(self) -> float:
        """The step in use: `step` / (1 + delay/10 + rows between labels/100), or 0 if it is off."""
        stream = self._fitted().stream
        return float(stream["step"] / (1 + stream["damping"]))

    def to_state(self) -> Any:
        with self._lock:
            return self._fitted().to_state()

    def _levels(self) -> Floats:
        engine = self._fitted()
        return np.array([current_level(engine.stream, surplus) for surplus in engine.surplus])

    def _replay(
        self,
        inputs: Array,
        labels: Array,
        known: Array,
        *,
        delay: ArrayLike,
        weights: ArrayLike,
        label_weights: ArrayLike,
        ids: ArrayLike | None,
    ) -> Array:
        """Check the rest of a log, and run it. Only the `known` labels ever come."""
        engine, n_rows = self._fitted(), len(inputs)
        longest = engine.settings.max_pending - 1
        delays = check_delays("delay (below max_pending)", delay, n_rows, longest)
        weights = check_weights("weights", weights, n_rows)
        label_weights = check_weights("label_weights", label_weights, n_rows, most=1)
        names = [] if ids is None else [*map(check_id, as_labels("ids", ids, n_rows).tolist())]
        if len(set(names)) < len(names):
            repeated = Counter(names).most_common(1)[0][0]
            raise InputError(f"ids must name each row differently; got {repeated!r} again.")
        feedback = np.where(known, labels, 0), delays, label_weights * known
        with self._lock:
            return engine.replay(inputs, names, weights, *feedback)

    def _report_unsettled(self, outcome: int, row_id: RowId | None) -> None:
        """Say why a label met no row."""
        if outcome == SKIPPED:
            warnings.warn("A label came after its row expired. Raise max_pending.", stacklevel=3)
        elif row_id is None:
            raise InputError("No row waits for a label. Call predict before update.")
        else:
            raise InputError(
                f"id must name a pending row; got {row_id!r}, which is unknown, has its label "
                f"already or waited for more than {self._fitted().settings.max_pending} rows."
            )

    def _describe(self, what: str, scope: str, unit: str) -> str:
        engine = self._fitted()
        settings = engine.settings
        decay = f" and a decay of {settings.decay:g}" if settings.decay else ""
        return (
            f"Online {what}, with a window of {settings.window:,}{decay}.\n"
            f"Target coverage: {100 * (1 - settings.alpha):g}%{scope}, "
            + ("held by feedback.\n" if settings.feedback else "not guaranteed under drift.\n")
            + f"{engine.stream['n_issued']:,} {unit} issued; {self.n_pending_:,} rows wait for a "
            f"label, and {engine.stream['n_expired']:,} expired without one."
        )


def check_id(row_id: object) -> RowId:
    """Return a row's id as a plain text or whole number."""
    plain = row_id.item() if isinstance(row_id, np.generic) else row_id
    if not isinstance(plain, RowId) or isinstance(plain, bool):
        raise InputTypeError(f"id must be a text or a whole number; got {row_id!r}.")
    return plain


def check_delays(name: str, delay: ArrayLike, n_rows: int, most: int) -> Ints:
    """Return one whole number a row, each from 0 to `most`."""
    delays = check_weights(name, delay, n_rows, most=most)
    given = np.asarray(delay, np.float64)
    if (given % 1).any():
        raise InputError(f"delay must count whole rows; got {given[given % 1 > 0][0]}.")
    return np.broadcast_to(given.astype(np.int64), delays.shape)


def warn_if_short(settings: StreamSettings, n_rows: int, what: str, useless: str) -> None:
    """Warn if a stream has too few rows. Then `what` it issues is `useless`: "sets" are "full"."""
    needed = rows_needed(settings.alpha)
    memory = min(settings.window, 1 / settings.decay - 1 if settings.decay else np.inf)
    if memory < needed:
        problem = f"window and decay keep only {memory:.0f}, so {what} will often be {useless}"
    elif 0 < n_rows < needed:
        problem = f"there are {n_rows}, so {what} are {useless} until more labels come"
    else:
        return
    warnings.warn(f"alpha={settings.alpha:g} needs {needed} rows, and {problem}.", stacklevel=3)
