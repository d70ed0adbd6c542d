"""What a policy remembers of how it was made. Inference reads none of it."""

from typing import Any, Literal

import msgspec

from gatewise.core.checks import check_choice, check_rate
from gatewise.runtime.predictors import PredictorState
from gatewise.stats.arrays import Floats, Ints

Estimator = Literal["Router", "Ladder", "RoutedRegressor", "RoutedClassifier", "CompiledModel"]
REPEATS = ("auto", "distinct", "traffic")


class RowHashes(msgspec.Struct, frozen=True, eq=False):
    """Enough to recognise rows that were used, and too little to rebuild them.

    Attributes:
        hashes: The lowest of the rows' hashes, shortened by `shift` bits.
        chance: A bound on how often a fresh row matches one of them.
        distinct: Whether copies of a row counted once.
        groups: Hashes of the rows' groups.
        table: A hash of the table as a whole.
        purpose: For calibration rows, what was certified on them.
    """

    hashes: Ints
    chance: float
    distinct: bool = False
    shift: int = 0
    groups: Ints | None = None
    table: int | None = None
    purpose: str = ""

    def __post_init__(self) -> None:
        if self.hashes.ndim != 1 or not 0 <= self.shift < 64:
            raise ValueError("The rows' hashes are malformed.")


class CallLayout(msgspec.Struct, frozen=True):
    """How to read a log with one row for each call. `gatewise.read_log` describes the fields."""

    format: str
    fields: dict[str, str] = {}
    scores: str | None = None
    join: dict[str, str] = {}
    token_prices: dict[str, tuple[float, float]] = {}


class OutcomeColumns(msgspec.Struct, frozen=True):
    """Which columns held the outcomes, as far as known, so that a report can read the same.

    `labels` held y or safe, and `answers` the reference's. In the patterns `quality` and `cost`, {}
    stands for a model's name. `classes` held the labels of a log. A log of `calls` has fields in
    place of patterns, and its `confidence` and the `prices` of a call are kept too.
    """

    labels: str | None = None
    answers: str | None = None
    quality: str | None = None
    cost: str | None = None
    classes: str | None = None
    weights: str | None = None
    calls: CallLayout | None = None
    confidence: str | None = None
    prices: tuple[float, ...] = ()


class Baseline(msgspec.Struct, frozen=True, eq=False):
    """What traffic looked like at calibration, for a monitor that has no labels.

    `score_quantiles` are the 99 percentiles, with NaN as −inf. `disagreement` counts those of the
    `n_routed` rows on which surrogate and reference differed beyond the tolerance, if known.
    """

    score_quantiles: Floats
    n_routed: int
    disagreement: int | None


class Provenance(msgspec.Struct, frozen=True, eq=False):
    """How a policy was made.

    Attributes:
        params: The plain arguments of the `estimator` that made it.
        probes: Synthetic rows, on which a model that is handed back must answer as it did.
        trained, calibrated: The rows that it has seen, the latter for each recent calibration.
        trained_reference: Whether `fit` trained the reference, and so knows its rows.
        max_weight: The highest `sample_weight` of a training row.
        direct: A model of the surrogate's size that was trained on the labels, to compare with.
    """

    estimator: Estimator
    params: dict[str, Any]
    probes: Floats
    trained: RowHashes
    calibrated: tuple[RowHashes, ...] = ()
    baseline: Baseline | None = None
    columns: OutcomeColumns = OutcomeColumns()
    trained_reference: bool = False
    max_weight: float | None = None
    direct: PredictorState | None = None

    def __post_init__(self) -> None:
        if self.estimator != "CompiledModel":
            check_rate("delta", self.params["delta"])
            check_choice("repeats", self.params["repeats"], REPEATS)
