"""Running a policy on test rows that neither trained nor calibrated it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from gatewise.core.certificate import Certificate
from gatewise.core.effect import Effect, measure_effect
from gatewise.core.errors import InputError
from gatewise.core.labels import LabelIndex, rows_by_label
from gatewise.core.outcomes import Outcomes, of_model
from gatewise.evaluate.baselines import as_probabilities
from gatewise.evaluate.feasibility import most_routed
from gatewise.runtime.features.schema import Rows
from gatewise.runtime.policy import Decisions, Policy
from gatewise.stats.arrays import Array, Bools, Floats, Ints
from gatewise.training.calibration import independent_rows, measure, measure_direct
from gatewise.training.leakage import check_unseen
from gatewise.training.splitting import Data, SampleReader


@dataclass(frozen=True, eq=False)
class Trial:
    """What a policy did on each test row, and what came of it.

    Related rows count once, as at calibration. `direct` is what `measure_direct` gives.
    """

    policy: Policy
    rows: Rows
    decisions: Decisions
    outcomes: Outcomes
    notes: tuple[str, ...] = ()
    direct: tuple[int, float] | None = None

    @property
    def scores(self) -> Floats:
        return self.decisions.score

    @property
    def routed(self) -> Bools:
        return self.decisions.routed

    @property
    def candidate(self) -> Ints:
        return self.decisions.candidate

    @property
    def alpha(self) -> float:
        """The promised violation rate, or else that of the calibration rows, to compare at."""
        certificate = self.certificate
        observed = (certificate.n_violations + 1) / (certificate.n_routed + 2)
        return certificate.alpha or round(min(max(observed, 0.001), 0.999), 3)

    def effect_of(self, routed: Bools) -> Effect:
        """Return what routing these rows does to the quality of the answers."""
        return measure_effect(self.policy.task, self.outcomes, np.where(routed, self.candidate, -1))

    @cached_property
    def effect(self) -> Effect:
        return msgspec.structs.replace(
            self.effect_of(self.routed), direct=None if self.direct is None else self.direct[1]
        )

    @property
    def certificate(self) -> Certificate:
        return self.policy.certificate

    @cached_property
    def safe(self) -> Bools:
        return of_model(self.outcomes.safe, self.candidate)

    @cached_property
    def degradation(self) -> Floats:
        return of_model(self.outcomes.degradation, self.candidate)

    @cached_property
    def probabilities(self) -> Floats:
        """The gate's chance that each row is safe. No row's own outcome enters its value."""
        return as_probabilities(self.scores, self.safe)

    @cached_property
    def members(self) -> dict[Any, Ints]:
        """The rows of each `certify_by` group. Those of no known group, or all, are under None."""
        if self.certificate.by is None:
            return {None: np.arange(len(self.rows))}
        return rows_by_label(self.rows.column(self.certificate.by))

    def share_in_hindsight(self, safe: Bools, alpha: float) -> float:
        """Return the most that these scores could route within `alpha`, in every group at once."""
        counts = (most_routed(self.scores[g], safe[g], alpha) for g in self.members.values())
        return sum(counts) / len(safe)


def run_trial(
    policy: Policy,
    X: Any,
    y: Any = None,
    *,
    answers: Any = None,
    groups: Any = None,
    labels: Any = None,
    sample_weight: Any = None,
) -> Trial:
    """Measure what was certified. The arguments are those of `compare`."""
    task, notes = policy.task, []
    if answers is not None and not task.predicts:
        raise InputError("answers are for a routed model, and this router holds no models.")
    if y is None and not task.agreement:
        raise InputError("y must hold the rows' outcomes, as it did in fit; got None.")
    check_unseen(policy, X)
    # Agreement is about the reference's answers, whatever the truth is.
    data = Data(
        policy.complete(X),
        None if task.agreement else y,
        groups,
        answers,
        labels=labels,
        sample_weight=sample_weight,
    )
    fresh = SampleReader.of(policy).read_fresh(policy.schema, data, policy.provenance.trained)
    if labels is None and not task.predicts and "keep_recall" in policy.certificate.levels:
        raise InputError("To test `keep_recall`, pass each row's class as `labels`.")
    sample = independent_rows(policy, fresh, np.random.default_rng(0))
    if len(sample) < len(X):
        notes.append(
            f"The {len(X):,} rows hold {len(sample):,} new {sample.population}. Only those "
            "count, since they are independent draws like those of calibration."
        )
    for name, given in (("y", sample.y), ("answers", sample.answers)):
        if task.classifies and given is not None:
            notes += _check_labels(name, given, task.classes)
    made = policy.decide(sample.rows.table, answer=False)
    outcomes = measure(policy, sample)
    direct = measure_direct(policy, sample, outcomes)
    return Trial(policy, sample.rows, made, outcomes, (*notes,), direct)


def _check_labels(name: str, labels: Array, classes: tuple[Any, ...]) -> list[str]:
    """Both models miss a label that neither knows, which makes its row look safe."""
    unknown = labels[LabelIndex(classes).positions(labels) < 0].tolist()
    if 2 * len(unknown) > len(labels):
        raise InputError(
            f"{name} must use the model's labels, such as {classes[0]!r}; got {unknown[0]!r}."
        )
    if not unknown:
        return []
    return [f"{len(unknown):,} rows have a label that neither model knows, such as {unknown[0]!r}."]
