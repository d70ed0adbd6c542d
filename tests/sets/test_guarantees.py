"""Simulations in worlds where the truth is known."""

import numpy as np
import pytest
from scipy.special import expit

import gatewise as gw
from gatewise.sets.shift import ShiftWeights


@pytest.mark.parametrize(
    "settings",
    [{"method": "lac"}, {"method": "aps"}, {"method": "raps"}]
    + [{"method": method, "randomized": True} for method in ("aps", "raps")],
)
def test_marginal_coverage_is_exact_with_few_rows(draw, settings):
    coverages = []
    for seed in range(600):
        sets = gw.ConformalSets(0.1, random_state=seed, **settings).fit(*draw(24, 8))
        proba, _ = draw(40, 8)
        coverages.append((sets.predict(proba, ids=range(40)) * proba).sum(axis=1).mean())
    assert np.mean(coverages) == pytest.approx(23 / 25, abs=0.008)


def test_a_rare_class_is_covered_only_per_class(draw):
    found = {False: [], True: []}
    for _ in range(100):
        held, (proba, y) = draw(1000, 2, [9.5, 0.5]), draw(2000, 2, [9.5, 0.5])
        for per_class, runs in found.items():
            sets = gw.ConformalSets(per_class=per_class).fit(*held).predict(proba)
            runs.append(list(gw.metrics.coverage_by_class(sets, y).values()))
    assert np.mean(found[False], axis=0)[1] < 0.1
    assert np.mean(found[True], axis=0) == pytest.approx([0.9, 0.91], abs=0.012)


def test_a_hard_group_is_covered_only_by_group(draw):
    proba, y = draw(40_000)
    hard = np.arange(len(y)) % 5 == 0
    y[hard] = np.roll(y[hard], 1)
    old, new = slice(20_000), slice(20_000, None)
    pooled = gw.ConformalSets().fit(proba[old], y[old]).predict(proba[new])
    split = gw.ConformalSets().fit(proba[old], y[old], by=hard[old])
    assert gw.metrics.coverage_by_group(pooled, y[new], hard[new])[True] < 0.7
    found = gw.metrics.coverage_by_group(split.predict(proba[new], by=hard[new]), y[new], hard[new])
    assert found == pytest.approx({False: 0.9, True: 0.9}, abs=0.015)


def shifted(rng, n_rows, mean):
    """The classifier grows overconfident with x. The density ratio of mean 1 to 0 is exp(x − ½)."""
    x = rng.normal(mean, 1, n_rows)
    margin = rng.normal(0, 3, n_rows)
    y = (rng.random(n_rows) < expit(margin * expit(-2 * x) * 2)).astype(int)
    return x, expit(np.column_stack([-margin, margin])), y


@pytest.mark.parametrize("per_class", [False, True])
def test_known_weights_restore_coverage_under_shift(per_class):
    rng, plain, weighted = np.random.default_rng(0), [], []
    for _ in range(200):
        (x, *held), (x_new, proba, y) = shifted(rng, 400, 0), shifted(rng, 300, 1)
        sets = gw.ConformalSets(per_class=per_class)
        plain.append(gw.metrics.coverage(sets.fit(*held).predict(proba), y))
        members = sets.fit(*held, weights=np.exp(x)).predict(proba, weights=np.exp(x_new))
        weighted.append(gw.metrics.coverage(members, y))
    assert np.mean(plain) < 0.85
    assert 0.897 < np.mean(weighted) < 0.93


def test_estimated_weights_come_close():
    rng = np.random.default_rng(0)
    (x, *held), (x_new, proba, y) = shifted(rng, 8000, 0), shifted(rng, 4000, 1)
    shift = ShiftWeights().fit(x[:, None], x_new[:, None])
    assert shift.predict([[0.5], [1.5]]) == pytest.approx([1, np.e], rel=0.1)
    assert shift.effective_size_ == pytest.approx(8000 / np.e, rel=0.2)
    sets = gw.ConformalSets().fit(*held, weights=shift.calibration_weights_)
    members = sets.predict(proba, weights=shift.new_weights_)
    assert gw.metrics.coverage(members, y) == pytest.approx(0.9, abs=0.02)


def test_cross_fitting_keeps_a_memorising_classifier_honest():
    from sklearn.tree import DecisionTreeClassifier

    old, new = np.random.default_rng(0).normal(size=(2, 500, 3))
    shift = ShiftWeights(DecisionTreeClassifier(random_state=0)).fit(old, new)
    assert (shift.calibration_weights_ > 1).mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("delay", [0, 30])
@pytest.mark.parametrize("adversary", ["always", "in bursts"])
def test_feedback_bounds_the_miss_rate_against_an_adversary(draw, delay, adversary):
    """The adversary sees each set, and picks a label outside it whenever it wants to and can."""
    stream = gw.OnlineSets(window=200).fit(*draw(200))
    labels, misses, least_step = [], 0, 1.0
    for t, p in enumerate(draw(12_000)[0]):
        members = stream.predict(p)
        hostile = adversary == "always" or t // 700 % 2
        labels.append(p.argmin() if hostile else p.argmax())
        misses += not members[labels[-1]]
        if t >= delay:
            stream.update(labels[t - delay])
        least_step = min(least_step, stream.step_)
        assert abs(misses - 0.1 * (t + 1)) <= 1 / least_step + 2 * (delay + 1)
    assert misses / 12_000 == pytest.approx(0.1, abs=0.01)


def test_feedback_holds_each_class_where_the_window_alone_fails(draw):
    held, (proba, y) = draw(500, 3), draw(30_000, 3)
    shrink = np.linspace(0.9, 0.01, len(y))  # the true label's probability falls without end
    proba = np.where(np.eye(3, dtype=bool)[y], shrink[:, None], (1 - shrink[:, None]) / 2)
    window = gw.OnlineSets(per_class=True, feedback=False).fit(*held).replay(proba, y)
    default = gw.OnlineSets(per_class=True).fit(*held).replay(proba, y)
    assert gw.metrics.coverage(window, y) < 0.3
    assert min(gw.metrics.coverage_by_class(default, y).values()) > 0.899


def test_misses_that_are_reported_later_than_hits_count_in_full(draw):
    held, (proba, y) = draw(500), draw(40_000)
    delays = np.where(proba[np.arange(len(y)), y] < 0.2, 300, 0)
    sets = gw.OnlineSets().fit(*held).replay(proba, y, delays)
    assert gw.metrics.coverage(sets, y) == pytest.approx(0.9, abs=0.003)


@pytest.mark.parametrize("delay", [100, 1000])
def test_late_labels_do_not_inflate_the_sets(draw, delay):
    held, (proba, y) = draw(500, 50, 0.02), draw(15_000, 50, 0.02)
    steady = gw.OnlineSets(feedback=False).fit(*held).replay(proba, y)
    late = gw.OnlineSets().fit(*held).replay(proba, y, delay)
    assert gw.metrics.set_size(late) < 1.1 * gw.metrics.set_size(steady)


def test_labels_from_reviews_cover_all_rows_only_when_weighted(draw):
    held, (proba, y) = draw(500, 4, 0.1), draw(300_000, 4, 0.1)
    decisions = gw.ReviewBudget(0.05).replay(proba)
    weighted, naive = (
        gw.OnlineSets().fit(*held).replay(proba, y, label_weights=weights)
        for weights in (decisions.label_weight, decisions.review)
    )
    assert gw.metrics.coverage(weighted, y) == pytest.approx(0.9, abs=0.015)
    assert abs(gw.metrics.coverage(naive, y) - 0.9) > 0.025


def test_estimated_weights_stay_even_on_many_features_without_a_shift():
    old, new = np.random.default_rng(0).normal(size=(2, 200, 300))
    assert ShiftWeights().fit(old, new).effective_size_ > 180
