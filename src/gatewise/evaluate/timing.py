"""Measuring what routing saves in time."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from gatewise.runtime.features import frames
from gatewise.runtime.features.schema import Rows
from gatewise.runtime.policy import Policy
from gatewise.runtime.programs.choice import eagerly
from gatewise.training.importing.inspection import is_local

MOST_ROWS = 20_000
# Fewer rows do not stand for a large batch, and are not worth the seconds to compile its kernels.
LARGE_BATCH = 2048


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


def why_routing_does_not_pay(policy: Policy, rows: Rows) -> str | None:
    """Say so if routing is slower than the reference. One that may be paid for is not timed."""
    certificate = policy.certificate
    if not (certificate.certified and policy.task.predicts and is_local(policy.reference)):
        return None
    if policy.break_even is not None:
        if certificate.routed_share >= policy.break_even:
            return None
        return (
            "This surrogate and its gate cost more time than they save, since the reference is "
            "compiled. `surrogate='auto'` takes the cheapest way."
        )
    # A slow reference shows on a few rows, and a quick one only once its overhead is spread out.
    for n_rows in (128, LARGE_BATCH, MOST_ROWS):
        speed = measure_speed(policy, rows[:n_rows].as_given(), seconds=0)
        if n_rows >= len(rows) or n_rows * (speed.reference_seconds or 0) > 0.05:
            break
    return speed.describe() if (speed.speedup or 1) < 1 else None


def measure_speed(policy: Policy, X: Any, seconds: float = 0.5) -> Speed:
    """Time a router on up to 20,000 rows of X. A reference that may be paid for is not called."""
    rows = frames.take_rows(policy.schema.select(policy.complete(X)), slice(MOST_ROWS))

    runs: dict[str, Callable[[Any], object]] = {"gate": policy.route}
    if policy.task.predicts and is_local(policy.reference):
        runs |= {"routed": policy.predict, "reference": policy.reference.predict}
    elif policy.task.predicts:
        runs["routed"] = partial(policy.decide, escalate=False)

    # The runs take turns, so that a busy moment of the machine does not fall on one of them.
    least, deadline = dict.fromkeys(runs, math.inf), time.perf_counter() + seconds
    for turn in range(20):
        for name, run in runs.items():
            start = time.perf_counter()
            with eagerly() if len(rows) >= LARGE_BATCH else nullcontext():
                run(rows)
            least[name] = min(least[name], (time.perf_counter() - start) / max(len(rows), 1))
        if turn and time.perf_counter() > deadline:
            break
    share = float(policy.route(rows).mean())
    return Speed(least.get("reference"), least.get("routed", least["gate"]), least["gate"], share)


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} µs" if seconds < 999e-6 else f"{seconds * 1e3:.3g} ms"
