"""An observed rate, and how far chance can have moved it."""

from typing import NamedTuple

from scipy.special import bdtrc, betaincinv

LEVEL = 0.05


class Rate(NamedTuple):
    """`hits` out of `total` independent rows."""

    hits: int
    total: int

    def __str__(self) -> str:
        return f"{self.hits / self.total:.1%}" if self.total else "–"

    @property
    def interval(self) -> tuple[float, float]:
        """The exact (Clopper–Pearson) 95% confidence interval."""
        hits, misses = self.hits, self.total - self.hits
        low = float(betaincinv(hits, misses + 1, LEVEL / 2)) if hits else 0.0
        return low, float(betaincinv(hits + 1, misses, 1 - LEVEL / 2)) if misses else 1.0

    @property
    def span(self) -> str:
        """The interval in words."""
        return "{:.1%} to {:.1%}".format(*self.interval) if self.total else "–"

    def exceeds(self, allowed: float, n_tried: int = 1) -> bool:
        """Tell whether the rate is above `allowed` beyond chance, as one of `n_tried` looked at."""
        return bool(self.hits and bdtrc(self.hits - 1, self.total, allowed) < LEVEL / 2 / n_tried)
