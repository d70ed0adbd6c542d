"""Choosing the cheapest policy of a path that keeps the promises, overall or in each group."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gatewise.core import guards
from gatewise.core.certificate import Certificate, GroupCertificates
from gatewise.core.effect import measure_effect
from gatewise.core.errors import InputError
from gatewise.core.labels import rows_by_label
from gatewise.core.outcomes import Outcomes
from gatewise.core.paths import Path, ScoredRows
from gatewise.core.promises import AnyPromise, Options
from gatewise.core.promises.violation_rate import count_violations
from gatewise.core.task import Task
from gatewise.stats.arrays import Bools

MAX_GROUPS = 1000

Promises = tuple[AnyPromise, ...]


def issue(
    task: Task,
    options: Options,
    delta: float,
    rows: ScoredRows,
    more_guards: Sequence[guards.Guard] = (),
) -> Certificate:
    """Certify each of the `options`, with `delta` split evenly, and return the strictest."""
    rules, issued = (*guards.ALWAYS, *more_guards), []
    for level, promises in options.items():
        for promise in promises:
            promise.check(rows.outcomes)
        certify = _certify_rows if rows.outcomes.groups is None else _certify_groups
        certificate = certify(promises, delta / len(options), rows, rules)
        routed = certificate.route(rows.scores, rows.outcomes.groups)
        effect = measure_effect(task, rows.outcomes, rows.answering(routed)) if len(rows) else None
        issued.append(replace(certificate, delta=delta, effect=effect, level=level))
    return issued[0] if None in options else replace(issued[0], alternatives=tuple(issued))


def certified_steps(promises: Promises, delta: float, outcomes: Outcomes, path: Path) -> Bools:
    """Return the steps that route something, and with probability 1 − `delta` all keep them all."""
    passing = path.n_routed > 0
    for promise in promises:
        passing &= promise.certified_steps(outcomes, path, _share_of(delta, promises))
    return passing


def _share_of(delta: float, promises: Promises) -> float:
    """Those tested in order share one part of δ, and each other promise has its own."""
    in_order = [promise.tested_in_order for promise in promises]
    return delta / (any(in_order) + in_order.count(False))


def _certify_groups(
    promises: Promises, delta: float, rows: ScoredRows, rules: Sequence[guards.Guard]
) -> Certificate:
    """Split `delta` evenly. Groups too small to be certified take no part of it: that choice reads
    only their sizes, given which each group's rows are still independent draws."""
    assert rows.outcomes.groups is not None
    members = rows_by_label(rows.outcomes.groups)
    members.pop(None, None)
    if len(members) > MAX_GROUPS:
        raise InputError(f"At most {MAX_GROUPS:,} groups can be certified; got {len(members):,}.")
    by_size = sorted(members, key=lambda group: (-len(members[group]), str(group)))
    n_large = sum(
        all(len(members[group]) >= promise.rows_needed(delta / rank) for promise in promises)
        for rank, group in enumerate(by_size, 1)
    )
    large = tuple(sorted(by_size[:n_large], key=str))
    parts = tuple(_certify_rows(promises, delta / n_large, rows[members[g]], rules) for g in large)
    return GroupCertificates(
        promises,
        delta,
        len(rows),
        n_routed=sum(part.n_routed for part in parts),
        n_violations=sum(part.n_violations for part in parts),
        by="group",
        groups=large,
        parts=parts,
        too_small=tuple(by_size[n_large:]),
    )


def _certify_rows(
    promises: Promises, delta: float, rows: ScoredRows, rules: Sequence[guards.Guard]
) -> Certificate:
    outcomes, path = rows.outcomes, rows.path()
    refusal = Certificate(promises, delta, len(rows))
    if len(rows) and not path.n_routed[-1]:
        return replace(refusal, advice="The gate could score none of the calibration rows.")
    passing = certified_steps(promises, delta, outcomes, path)
    if not passing.any():
        return replace(refusal, advice=_advise(promises, delta, outcomes, path))
    most, stopped = path.n_routed[passing][-1] / len(rows), ""
    for rule in rules:
        last = np.flatnonzero(passing)[-1]
        passing &= rule.allows(promises, outcomes, path)
        if not passing[last]:
            stopped = f"The promise would allow routing {most:.1%}, but then {rule.harm}."
        if not passing.any():
            return replace(refusal, advice=stopped, refused_by=rule.name)
    step = np.flatnonzero(passing)[-1]
    return replace(
        refusal,
        threshold=float(path.thresholds[step]),
        n_routed=int(path.n_routed[step]),
        n_violations=int(count_violations(outcomes, path)[step]),
        guarded=stopped,
    )


def _advise(promises: Promises, delta: float, outcomes: Outcomes, path: Path) -> str:
    share = _share_of(delta, promises)
    for promise in promises:
        if not promise.certified_steps(outcomes, path, share)[1:].any():
            return promise.advise(outcomes, path, share)
    return (
        "Each promise could be kept alone, but at no one threshold can all of them. More "
        "calibration rows would do, or fewer promises."
    )
