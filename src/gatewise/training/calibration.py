"""Measuring a policy's models on rows that they never saw, and certifying it on the outcomes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from gatewise.core import guards
from gatewise.core.certificate import Certificate
from gatewise.core.certification import issue
from gatewise.core.effect import Effect
from gatewise.core.errors import InputError, LeakageError
from gatewise.core.labels import class_array, respell
from gatewise.core.logged import logged_outcomes, task_of_log
from gatewise.core.outcomes import Outcomes, of_model
from gatewise.core.paths import ScoredRows
from gatewise.core.promises import Options, make_options
from gatewise.core.recalibration import Method, recalibrate
from gatewise.core.task import refuse_foreign_labels
from gatewise.runtime.early_exit import EarlyExit
from gatewise.runtime.policy import Policy
from gatewise.runtime.predictors import are_graded, restore
from gatewise.runtime.provenance import Baseline, RowHashes
from gatewise.stats.arrays import Array, Bools, Floats
from gatewise.training import leakage
from gatewise.training.probabilities import Probabilities
from gatewise.training.samples import Sample

CALIBRATIONS_REMEMBERED = 8
SPEED_MARGIN = 0.15  # of the reference's cost, for the errors of the cost model

_REPEATS_NOTE = (
    "Copies of a row counted once, so the guarantee does not weigh a row by how often it comes. If "
    'these rows are a true sample of traffic, repeats="traffic" certifies that traffic.'
)
_PROBA_NOTE = (
    "To stay close to the reference's probabilities, predict_proba uses the surrogate on only "
    "{:.1%} of the rows."
)


class Request(NamedTuple):
    """What to certify: the promises' `levels` by name, at `delta`, overall or `by` a column."""

    levels: Mapping[str, Any]
    delta: float
    by: str | int | None
    guard_proba: bool = True


def measure(policy: Policy, sample: Sample) -> Outcomes:
    """Return every model's outcome on every row. The reference runs unless it is logged."""
    outcomes, proba = _measure(policy, sample)
    if proba is None:
        return outcomes
    if policy.tempering is None and policy.proba_threshold == -np.inf:
        return replace(outcomes, log_loss=proba.log_losses())
    scores = policy.recalibrated(policy.score(sample.rows).scores)
    if policy.tempering is not None:
        proba = proba.tempered_by(policy.tempering, scores)
    log_loss = _left_to_reference(proba.log_losses(), scores, policy.proba_threshold)
    return replace(outcomes, log_loss=log_loss)


def measure_direct(policy: Policy, sample: Sample, outcomes: Outcomes) -> tuple[int, float] | None:
    """Return the violations and the quality of the model that was trained on the labels, if any."""
    task, stored = policy.task, policy.provenance.direct
    if stored is None or sample.y is None or outcomes.answers is None:
        return None
    answers = restore(stored, "surrogate", policy.schema).answers(sample.rows)
    own = task.measure(outcomes.truth, answers, outcomes.answers[:, -1])
    return int((~own.safe[:, 0]).sum()), float(task.as_measure(own.quality)[:, 0].mean())


def with_recalibration(policy: Policy, sample: Sample, method: Method) -> Policy:
    """Return the policy with scores that read as the chance that a row is safe."""
    scores, candidate, *_ = policy.score(sample.rows)
    safe = of_model(measure(policy, sample).safe, candidate)
    return replace(policy, recalibrator=recalibrate(scores, safe, method))


def calibrate(
    policy: Policy,
    request: Request,
    held_out: Sample,
    rng: np.random.Generator,
    latest: Sample | None = None,
) -> tuple[Policy, Sample]:
    """Return the policy with a new certificate, and the independent rows that it rests on."""
    by = None if request.by is None else policy.schema.group_column(request.by)
    sample = independent_rows(policy, held_out, rng)
    rows, proba = _scored(policy, sample, by)
    rows = replace(rows, outcomes=replace(rows.outcomes, copies=held_out.copies(sample)))
    policy = _with_task(policy, sample, rows.outcomes)
    options = make_options(request.levels, policy.task)
    history = _history_with(policy, held_out, _purpose(policy, options, request.delta, by))

    rules, notes = [], _notes(policy, rows.outcomes)
    if proba is not None:
        guard = guards.on_probabilities(labelled=sample.y is not None)
        policy, rows = _with_tempering(policy, rows, proba, guard)
        is_users_own = not isinstance(policy.provenance.params.get("surrogate"), str)
        if request.guard_proba and is_users_own:
            policy, rows = _with_proba_threshold(policy, rows, guard)
        elif request.guard_proba:
            rules.append(guard)
    if latest is not None:
        latest_rows, _ = _scored(policy, independent_rows(policy, latest, rng), by)
        rules.append(guards.on_latest_rows(latest_rows))
        notes.append(
            f"The rows are in the order of a date, so the latest {len(latest):,} were kept out of "
            "training, and the threshold also has to keep the promise on them."
        )
    if policy.provenance.params.get("surrogate") == "auto" and policy.break_even is not None:
        rules.append(guards.on_speed(policy.break_even + SPEED_MARGIN))
    if sample.population.startswith("distinct") and held_out.n_units < 0.9 * len(held_out):
        notes.append(_REPEATS_NOTE)
    certificate = issue(policy.task, options, request.delta, rows, rules)
    routed = certificate.route(rows.scores, rows.outcomes.groups)
    if (routed & (rows.scores < policy.proba_threshold)).any():
        notes.append(_PROBA_NOTE.format(np.mean(routed & (rows.scores >= policy.proba_threshold))))
    if (direct := measure_direct(policy, sample, rows.outcomes)) is not None:
        certificate = _with_direct(certificate, direct[1])
    certificate = replace(certificate, population=sample.population, notes=tuple(notes), by=by)
    if policy.certificate.level is not None and policy.certificate.level in options:
        certificate = certificate.select(policy.certificate.level)
    differ = None
    if rows.outcomes.answers is not None:
        differ = ~policy.task.safe(None, *rows.outcomes.answers.swapaxes(0, 1))
    return _certified(policy, certificate, rows, differ, calibrated=history), sample


def recertify(policy: Policy, rows: ScoredRows, delta: float) -> Policy:
    """Certify the same promises again, from fresh rows' scores and their candidates' outcomes."""
    old = policy.certificate
    certificate = issue(policy.task, {None: old.promises}, delta, rows)
    # Feedback may give only verdicts or differences, from which no accuracy follows.
    return _certified(policy, replace(certificate, by=old.by, effect=None), rows, None)


def independent_rows(policy: Policy, held_out: Sample, rng: np.random.Generator) -> Sample:
    """Return independent draws from the distribution that the certificate is to be about."""
    max_weight = policy.provenance.max_weight
    if ("weight" in held_out.extras) != (max_weight is not None):
        raise InputError("Pass sample_weight if, and only if, it was passed to fit.")
    sample = held_out.one_a_cluster(rng).by_weight(max_weight or 1.0, rng)
    if not len(sample):
        raise InputError("sample_weight leaves no row to calibrate on: a few rows have it all.")
    return sample


def _measure(policy: Policy, sample: Sample) -> tuple[Outcomes, Probabilities | None]:
    """Return the outcomes, and the untempered probabilities if the reference gives any."""
    task, y = policy.task, sample.y
    if not task.predicts:
        assert y is not None
        return logged_outcomes(task, y, sample.extras.get("labels")), None
    surrogate, reference, proba = _run_both(policy, sample)
    if task.classifies:
        known = _known_classes(policy)
        surrogate, reference = respell(surrogate, known), respell(reference, known)
        y = None if y is None else respell(y, [*known, *np.unique(reference).tolist()])
    return task.measure(y, surrogate, reference), proba


def _run_both(policy: Policy, sample: Sample) -> tuple[Array, Array, Probabilities | None]:
    surrogate, reference, rows = policy.predictor(0), policy.reference, sample.rows
    if sample.answers is not None:
        return surrogate.answers(rows), sample.answers, None
    if not policy.task.classifies:
        return surrogate.answers(rows), reference.answers(rows), None
    answers, theirs = reference.answers_and_probabilities(rows)
    if not are_graded(theirs):
        return surrogate.answers(rows), answers, None
    cheap_answers, ours = surrogate.answers_and_probabilities(rows)
    our_classes, their_classes = np.asarray(surrogate.classes_), np.asarray(reference.classes_)
    return cheap_answers, answers, Probabilities(ours, our_classes, theirs, their_classes, sample.y)


def _scored(
    policy: Policy, sample: Sample, by: str | None
) -> tuple[ScoredRows, Probabilities | None]:
    scores, candidate, *_ = policy.score(sample.rows)
    outcomes, proba = _measure(policy, sample)
    outcomes = replace(outcomes, groups=None if by is None else sample.rows.column(by))
    return ScoredRows(policy.recalibrated(scores), outcomes, candidate), proba


def _with_tempering(
    policy: Policy, rows: ScoredRows, proba: Probabilities, guard: guards.Guard
) -> tuple[Policy, ScoredRows]:
    """Temper the surrogate's probabilities, unless they pass the guard at every threshold.

    That changes no answer and no score, so calibration rows may decide it. An early exit gives the
    reference's own probabilities.
    """
    outcomes, tempering = replace(rows.outcomes, log_loss=proba.log_losses()), None
    is_close = np.all(guard.allows((), outcomes, rows.path()))
    if not is_close and not isinstance(policy.predictor(0), EarlyExit):
        tempering = proba.fit_tempering(rows.scores)
    if tempering is not None:
        log_loss = proba.tempered_out_of_fold(rows.scores).log_losses()
        outcomes = replace(outcomes, log_loss=log_loss)
    return replace(policy, tempering=tempering, proba_threshold=-np.inf), replace(
        rows, outcomes=outcomes
    )


def _with_proba_threshold(
    policy: Policy, rows: ScoredRows, guard: guards.Guard
) -> tuple[Policy, ScoredRows]:
    """Use the surrogate's probabilities only as far as they pass the guard.

    A model of the user's own was not trained to match the reference's probabilities, and its labels
    are often good far beyond that point. So they are routed as the promise allows.
    """
    assert rows.outcomes.log_loss is not None
    allowed = np.logical_and.accumulate(guard.allows((), rows.outcomes, path := rows.path()))
    threshold = -np.inf if allowed.all() else float(path.thresholds[allowed][-1])
    log_loss = _left_to_reference(rows.outcomes.log_loss, rows.scores, threshold)
    rows = replace(rows, outcomes=replace(rows.outcomes, log_loss=log_loss))
    return replace(policy, proba_threshold=threshold), rows


def _left_to_reference(log_loss: Floats, scores: Floats, threshold: float) -> Floats:
    return np.where((scores < threshold)[:, None], log_loss[:, -1:], log_loss)


def _purpose(policy: Policy, options: Options, delta: float, by: str | None) -> str:
    """Hash what is being certified."""
    asked = [list(options.values()), delta, by, policy.task.tolerance]
    return f"{leakage.hash_labels(np.array([repr(asked)]))[0]:x}"


def _history_with(policy: Policy, held_out: Sample, purpose: str) -> tuple[RowHashes, ...]:
    """Add these rows to those that have calibrated, unless they did so for another purpose."""
    hashes, old = leakage.fingerprint(held_out.rows), policy.certificate
    table, history = leakage.hash_table(hashes, held_out.y), policy.provenance.calibrated
    for earlier in history:
        earlier_purpose = earlier.purpose or _purpose(
            policy, {None: old.promises}, old.delta, old.by
        )
        reused = earlier.table == table or leakage.overlap(earlier, hashes)
        if reused and earlier_purpose != purpose:
            raise LeakageError(
                "These rows have already certified this router at other levels, and a second try "
                "on them would void the guarantee. Calibrate on fresh rows, or certify a list of "
                "levels together, such as alpha=[0.05, 0.1], and then select one."
            )
    used = leakage.remember(hashes, table=table, purpose=purpose)
    return (*history, used)[-CALIBRATIONS_REMEMBERED:]


def _with_direct(certificate: Certificate, direct: float) -> Certificate:
    def noted(each: Certificate) -> Certificate:
        effect: Effect | None = each.effect
        return replace(each, effect=effect and msgspec.structs.replace(effect, direct=direct))

    return replace(noted(certificate), alternatives=tuple(map(noted, certificate.alternatives)))


def _certified(
    policy: Policy,
    certificate: Certificate,
    rows: ScoredRows,
    differ: Bools | None,
    **provenance: Any,
) -> Policy:
    routed = certificate.route(rows.scores, rows.outcomes.groups)
    ranked = np.sort(np.where(np.isnan(rows.scores), -np.inf, rows.scores))
    baseline = Baseline(
        score_quantiles=ranked[np.arange(1, 100) * len(ranked) // 100],
        n_routed=int(routed.sum()),
        disagreement=None if differ is None else int(differ[routed].sum()),
    )
    made = msgspec.structs.replace(policy.provenance, baseline=baseline, **provenance)
    return replace(policy, certificate=certificate, provenance=made)


def _known_classes(policy: Policy) -> list[Any]:
    """Return the classes that the models name. Where they spell one apart, the last stands."""
    named = (policy.predictor(0).classes_, policy.reference.classes_)
    return [label for classes in named if classes is not None for label in classes.tolist()]


def _with_task(policy: Policy, sample: Sample, outcomes: Outcomes) -> Policy:
    """Note what these rows show about the task, and refuse what would make every row safe."""
    task = msgspec.structs.replace(policy.task, agreement=sample.y is None)
    if not task.predicts and sample.y is not None:
        task = task_of_log(task, sample.y, outcomes.truth, task.graded)
    if task.classifies and outcomes.truth is not None and outcomes.answers is not None:
        if len(sample) >= 20:
            refuse_foreign_labels(outcomes.truth, outcomes.answers[:, -1])
        known = _known_classes(policy)
        seen = respell(class_array(known), known), outcomes.answers[:, -1], outcomes.truth
        task = task.with_classes(np.unique(np.concatenate(seen)))
    return replace(policy, task=task)


def _notes(policy: Policy, outcomes: Outcomes) -> list[str]:
    task, notes = policy.task, list[str]()
    if outcomes.truth is None or not task.predicts or task.agreement or task.loss is not None:
        return notes
    ours, theirs = 0.0 - outcomes.quality.mean(axis=0)
    if not policy.provenance.trained_reference and theirs < 0.55 * ours and len(outcomes) >= 50:
        notes.append(
            f"The reference's mean error on the calibration rows is {theirs:.3g}, against the "
            f"surrogate's {ours:.3g}. If it was trained on those rows, far fewer rows are "
            "routed than could be: calibrate on rows that it never saw."
        )
    if not task.classifies and task.tolerance >= np.ptp(outcomes.truth) > 0:
        notes.append(
            f"The tolerance, {task.tolerance:g}, spans all values of y, so any answer in that "
            "range counts as safe."
        )
    return notes
