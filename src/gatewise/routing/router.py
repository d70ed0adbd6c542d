"""A gate learned from inputs and outcomes, with its certificate."""

from typing import Any, Self

import numpy as np

from gatewise.routing import gates
from gatewise.routing.base import CertifiedGate, Report, Verdict
from gatewise.routing.holdout import Sample
from gatewise.routing.intake import Data, Intake
from gatewise.routing.models import Model, Role
from gatewise.runtime.schema import Rows
from gatewise.stats.arrays import Floats
from gatewise.stats.checks import check_flags
from gatewise.stats.recalibration import Method


class Router(CertifiedGate):
    """Learns from past outcomes which inputs the cheap model may answer.

    With probability at least 1 − `delta`, at most a share `alpha` of the routed rows is unsafe,
    provided that new rows and calibration rows are independent draws from one distribution.

    Args:
        alpha: The allowed share of unsafe rows among those routed.
        delta: The allowed chance that calibration misleads. It covers one attempt.
        gate: "auto", "boosted", "linear", "platt", a classifier, or a function that scores rows.
        calibration_size: The share or number of rows to hold out. None is 30%, at most 20,000.
        certify_by: A column of X whose groups each get a certificate.
        recalibration: "platt", "temperature", "beta" or "isotonic", to make scores probabilities.
        repeats: Whether copies of a row count once ("distinct") or each time ("traffic"). "auto"
            counts them once if there are far more than chance would make.
        random_state: The seed of the split. Trying several voids the guarantee.
        verbose: Whether to print each stage of `fit`.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((4000, 3))
    >>> router = Router(alpha=0.1).fit(X, rng.random(4000) < X[:, 0] ** 0.25)
    >>> router.route([[0.9, 0.5, 0.5], [0.1, 0.5, 0.5]])
    array([ True, False])
    """

    def __init__(
        self,
        alpha: float = 0.1,
        *,
        delta: float = 0.1,
        gate: Any = "auto",
        calibration_size: float | int | None = None,
        certify_by: str | int | None = None,
        recalibration: Method | None = None,
        repeats: str = "auto",
        random_state: int | None = 0,
        verbose: bool = False,
    ) -> None:
        self.alpha = alpha
        self.delta = delta
        self.gate = gate
        self.calibration_size = calibration_size
        self.certify_by = certify_by
        self.recalibration = recalibration
        self.repeats = repeats
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        safe: Any,
        *,
        groups: Any = None,
        X_cal: Any = None,
        safe_cal: Any = None,
        groups_cal: Any = None,
    ) -> Self:
        """Train the gate on some rows and certify it on the others, or on `X_cal`.

        `safe` is True where the cheap model's answer was good enough. Rows of one of the `groups`
        stay on one side of the split, and one of them calibrates.
        """
        data = Data(X, check_flags("safe", safe), groups)
        return self._fit(data, Data(X_cal, safe_cal, groups_cal, "_cal"))

    def calibrate(self, X: Any, safe: Any, *, groups: Any = None) -> Self:
        """Certify the same gate again, on fresh rows."""
        return self._calibrate(Data(X, check_flags("safe", safe), groups))

    def _intake(self) -> Intake:
        return Intake("safe", check_flags, None, self.repeats)

    def _learn(self, sample: Sample, rng: np.random.Generator, report: Report) -> dict[Role, Model]:
        assert sample.y is not None
        report(f"Training the gate on {len(sample):,} rows")
        evidence = gates.Evidence(sample.rows, sample.y, sample.ranks(rng))
        return {"gate": gates.make_gate(self.gate, evidence, int(rng.integers(2**31)))}

    def _raw_scores(self, rows: Rows) -> Floats:
        return gates.score_all(self.gate_, rows)

    def _judge(self, sample: Sample) -> Verdict:
        assert sample.y is not None
        return Verdict(sample.y, None, {})
