"""Measuring what routing saves in time."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gatewise.routing.base import CertifiedGate
from gatewise.routing.inspection import is_local
from gatewise.routing.routed import RoutedModel
from gatewise.runtime import frames

MOST_ROWS = 20_000


@dataclass(frozen=True)
class Speed:
    """Seconds a row, in a batch. `routed_seconds` includes the gate, and the reference on the rows
    that escalate unless `reference_seconds` is None: it is not at hand, or may cost money."""

    reference_seconds: float | None
    routed_seconds: float
    gate_seconds: float
    routed_share: float

    @property
    def speedup(self) -> float | None:
        if self.reference_seconds is None:
            return None
        return self.reference_seconds / self.routed_seconds

    def describe(self) -> str:
        if self.reference_seconds is None or self.speedup is None:
            cost = f"Routing takes {_duration(self.routed_seconds)} a row"
            if not self.routed_share:
                return f"{cost}, and saves no time, since nothing is routed."
            even = _duration(self.routed_seconds / self.routed_share)
            return f"{cost}, and saves time if the reference takes more than {even} a row."
        times = (
            f"{_duration(self.routed_seconds)} a row, gate included, against "
            f"{_duration(self.reference_seconds)} for the reference alone"
        )
        if self.speedup < 1.05 or not self.routed_share:
            return f"Routing saves no time here: {times}."
        return f"Measured speed-up: {self.speedup:.1f}× ({times})."


def measure_speed(model: CertifiedGate, X: Any) -> Speed:
    """Time a router on up to 20,000 rows of X. A reference that may be paid for is not called."""
    rows = frames.take_rows(frames.as_table(X), slice(MOST_ROWS))

    def seconds(run: Callable[[Any], object]) -> float:
        times: list[float] = []
        while len(times) < 2 or (sum(times) < 0.2 and len(times) < 20):
            start = time.perf_counter()
            run(rows)
            times.append(time.perf_counter() - start)
        return min(times) / max(len(rows), 1)

    gate, share = seconds(model.route), float(model.route(rows).mean())
    if not isinstance(model, RoutedModel):
        return Speed(None, gate, gate, share)
    reference = model.reference_
    if not is_local(reference):
        return Speed(None, seconds(lambda part: model.decide(part, escalate=False)), gate, share)
    return Speed(seconds(reference.predict), seconds(model.predict), gate, share)


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} µs" if seconds < 999e-6 else f"{seconds * 1e3:.3g} ms"
