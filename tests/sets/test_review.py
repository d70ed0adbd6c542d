import copy

import numpy as np
import pytest

import gatewise as gw
from gatewise.sets.frontier import choose_threshold, frontier


@pytest.mark.parametrize("percent", [0, 1, 5, 29, 100])
@pytest.mark.parametrize("audit_share", [0, 0.2, 1])
@pytest.mark.parametrize("order", ["rising", "falling", "tied", "missing"])
def test_reviews_never_exceed_the_budget(percent, audit_share, order):
    rising = np.linspace(0, 0.5, 3000)
    risk = {"rising": rising, "falling": rising[::-1], "tied": 0 * rising}.get(
        order, rising * np.nan
    )
    proba = np.column_stack([risk, 1 - risk])
    budget = gw.ReviewBudget(percent / 100, audit_share=audit_share)
    so_far = budget.replay(proba).review.cumsum()
    assert (100 * so_far <= percent * np.arange(1, 3001)).all()
    assert budget.n_reviews_ == so_far[-1]
    assert budget.select(proba).review.sum() == 30 * percent


def test_a_stream_catches_nearly_as_much_as_the_whole_batch(draw):
    proba, _ = draw(20_000, 10, 0.03)
    budget = gw.ReviewBudget(0.05, audit_share=0)
    batch, stream = budget.select(proba), budget.replay(proba)
    risk = 1 - proba.max(axis=1)
    assert risk[batch.review].min() >= risk[~batch.review].max()
    assert risk[stream.review].sum() > 0.98 * risk[batch.review].sum()
    assert not stream.audit.any()
    assert not stream.label_weight.any()


@pytest.mark.parametrize("mode", ["select", "replay"])
def test_weighted_reviews_estimate_the_error_rate_without_bias(draw, mode):
    proba, y = draw(10_000, 4, 0.1)
    wrong = proba.argmax(axis=1) != y
    runs = [getattr(gw.ReviewBudget(random_state=seed), mode)(proba) for seed in range(150)]
    estimates = [np.average(wrong, weights=run.label_weight) for run in runs]
    assert np.mean(estimates) == pytest.approx(wrong.mean(), abs=0.008)
    assert wrong[runs[0].review].mean() > 2 * wrong.mean()
    assert np.mean([run.audit.mean() for run in runs]) == pytest.approx(0.01, rel=0.06)


@pytest.mark.parametrize("rule", ["confidence", "several"])
def test_replay_equals_the_loop_across_saves(draw, reloaded, rule):
    proba, _ = draw(900)
    sets = proba > 0.3
    budget = gw.ReviewBudget(0.2, rule=rule, window=64, random_state=3)
    expected = copy.deepcopy(budget).replay(proba, sets)
    for t, row in enumerate(zip(*expected, strict=True)):
        budget = budget if t % 200 else reloaded(budget)
        assert budget.decide(proba[t], sets[t]) == row
    assert f"{expected.review.sum()} of 900 rows" in budget.describe()


def test_the_rule_several_passes_over_single_labels(draw):
    proba, _ = draw(2000)
    sets = proba > 0.4
    budget = gw.ReviewBudget(0.5, audit_share=0, rule="several")
    several = sets.sum(axis=1) > 1
    np.testing.assert_array_equal(budget.select(proba, sets).review, several)
    assert several[budget.replay(proba, sets).review].all()
    with pytest.raises(ValueError, match="needs prediction sets"):
        budget.select(proba)


def test_a_row_without_probabilities_comes_first():
    found = gw.ReviewBudget(0.5, audit_share=0).select([[0.5, 0.5], [np.nan, 1]])
    assert found.review.tolist() == [False, True]


def test_bad_input_spends_nothing():
    with pytest.raises(ValueError, match=r"0\.05 means 5%"):
        gw.ReviewBudget(5)
    budget = gw.ReviewBudget()
    for call in (lambda: budget.decide([2, -1]), lambda: budget.replay([[0.5, 0.5], [2, -1]])):
        with pytest.raises(ValueError, match="logits"):
            call()
    assert budget.n_rows_ == 0


def test_the_frontier_equals_fitting_each_point(draw):
    held, (proba, y) = draw(500), draw(1000)
    fitted = gw.ConformalSets(0.3).fit(*held)
    points = frontier(fitted, proba, y, error_cost=4)
    assert len(points) == 15
    assert fitted.to_state().alpha == 0.3
    for point in points:
        sets = gw.ConformalSets(point.alpha).fit(*held).predict(proba)
        assert point.coverage == gw.metrics.coverage(sets, y)
        assert point.cost == gw.metrics.cost_at_budget(proba, y, point.budget, error_cost=4)
        assert point.review_share == point.budget
    risks = [point.risk for point in points[:5]]
    assert risks[0] == pytest.approx(1 - points[0].coverage)
    assert risks == sorted(risks, reverse=True)


@pytest.mark.parametrize(("miss_cost", "most"), [(0.5, 1), (5, 1), (100, 1), (0.5, 0.1)])
def test_the_chosen_threshold_is_the_cheapest_of_all(draw, miss_cost, most):
    proba, y = draw(150)

    def cost(threshold):
        sets = 1 - proba <= threshold
        missed = (~gw.metrics.covered(sets, y)).mean()
        return (sets.sum(axis=1) > 1).mean() + miss_cost * missed if missed <= most else np.inf

    choice = choose_threshold(proba, y, review_cost=1, miss_cost=miss_cost, max_miss_rate=most)
    assert choice.cost == pytest.approx(cost(choice.threshold))
    assert choice.cost == pytest.approx(min(map(cost, (1 - proba).ravel())))


def test_batches_are_audited_at_different_positions_and_one_batch_always_alike(draw):
    budget, batches = gw.ReviewBudget(0.05), [draw(100)[0] for _ in range(200)]
    audited = np.array([budget.select(proba).audit for proba in batches])
    assert audited.any(axis=0).sum() > 70
    np.testing.assert_array_equal(budget.select(batches[0]).audit, audited[0])


def test_a_row_may_be_a_dictionary():
    assert gw.ReviewBudget(1.0, audit_share=1).decide({"cat": 0.7, "dog": 0.3}).review
