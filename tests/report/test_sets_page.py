import numpy as np
import pytest

import gatewise as gw
from gatewise.report.review_costs import review_costs
from gatewise.report.sets_page import sets_page


def rows(seed, n_rows, noise=0.0, decimals=12):
    rng = np.random.default_rng(seed)
    proba = rng.dirichlet([0.4] * 3, n_rows)
    y = rng.multinomial(1, proba).argmax(axis=1)
    proba = rng.multinomial(10**decimals, proba) / 10**decimals
    return proba, np.where(rng.random(n_rows) < noise, rng.integers(3, size=n_rows), y)


def test_the_page_has_every_part_and_labels_stay_text(report, awkward):
    classes = np.array(awkward[1])
    (calibration, y_cal), (proba, y) = rows(0, 1000), rows(1, 2000)
    sets = gw.ConformalSets(classes=classes).fit(calibration, classes[y_cal])
    page, document = report(sets, proba, classes[y], review_cost=2, error_cost=30)
    assert (
        page.headline["Coverage (target 90%)"]
        == f"{sets.predict(proba)[range(2000), y].mean():.1%}"
    )
    cost = gw.metrics.cost_at_budget(proba, y, 0.05, review_cost=2, error_cost=30)
    for part in ["Coverage over time", "Coverage by class", "Set sizes", f"{cost:.4g}", *classes]:
        assert part in document.text
    assert document.text.count(classes[2]) == 2  # in the table, and in the plot
    assert document.tags.count("svg") == 4
    assert "script" not in document.tags


def test_a_small_calibration_is_not_mistaken_for_drift_and_drift_is_seen():
    test = rows(1000, 5000)
    moods = [sets_page(gw.ConformalSets().fit(*rows(s, 100)), *test).mood for s in range(100)]
    assert moods.count("bad") <= 4 < 25 < moods.count("open")
    assert sets_page(gw.ConformalSets().fit(*rows(0, 1000)), *rows(1, 2000, 0.2)).mood == "bad"


def test_a_group_that_falls_short_is_named():
    by = np.where(np.arange(4000) < 200, "small", "large")
    sets = gw.ConformalSets().fit(*rows(0, 4000), by=by)
    proba, y = rows(1, 4000)
    y[:200] = rows(1, 4000, noise=0.4)[1][:200]
    assert "in group 'small'" in sets_page(sets, proba, y, by=by).verdict


def test_a_stream_is_replayed_on_a_copy_and_gaps_are_told(report):
    stream, (proba, y) = gw.OnlineSets(per_class=True).fit(*rows(0, 500)), rows(1, 1000)
    proba[5], y = np.nan, np.where(np.arange(1000) % 10, y, None)
    before = stream.describe()
    page, document = report(stream, proba, y, delay=3)
    assert stream.describe() == before
    labelled = np.flatnonzero(np.arange(1000) % 10)
    hits = stream.replay(proba, y, 3)[labelled, y[labelled].astype(int)]
    assert f"{hits.sum()} of 900 sets" in page.verdict
    assert "100 rows without a label" in document.text


@pytest.mark.parametrize("kind", [gw.ConformalSets, gw.OnlineSets])
def test_calibration_rows_are_refused_even_shuffled_among_others(kind):
    seen, new = rows(0, 500), rows(1, 1500)
    order = np.random.default_rng(0).permutation(2000)
    mixed = (np.concatenate(pair)[order] for pair in zip(seen, new, strict=True))
    with pytest.raises(ValueError, match="calibrated on"):
        sets_page(kind().fit(*seen), *mixed)


@pytest.mark.parametrize("decimals", [1, 2, 3, 4])
def test_rounded_probabilities_are_not_taken_for_calibration_rows(decimals):
    sets = gw.ConformalSets().fit(*rows(0, 500, decimals=decimals))
    assert sets_page(sets, *rows(1, 5000, 0.3, decimals)).mood == "bad"


@pytest.mark.parametrize("budget", [0, 0.03, 0.5, 1])
def test_the_frontier_is_the_metrics_cost_at_each_budget(budget):
    proba, y = rows(0, 700, decimals=1)
    expected = gw.metrics.cost_at_budget(proba, y, budget, review_cost=2, error_cost=7)
    assert review_costs(proba, y, 2, 7).at(budget).cost == pytest.approx(expected)
