"""Files of earlier releases keep working, and impossible states are refused."""

from pathlib import Path

import numpy as np
import pytest

import gatewise as gw
from gatewise.sets.online_state import most_pending

GOLDEN = Path(__file__).parents[1] / "golden" / "v1"


def test_golden_conformal_sets():
    """Group "a" had the LAC scores 1/32 to 19/32, and group "b" 11/32 to 29/32."""
    sets = gw.load(GOLDEN / "conformal_sets.gw")
    assert sets.classes_.tolist() == ["no", "yes"]
    assert sets.threshold_.tolist() == [18 / 32, 28 / 32]
    found = sets.predict([[0.75, 0.25]] * 3, by=["a", "b", "a"], weights=[1, 1, 50])
    assert found.tolist() == [[True, False], [True, True], [True, True]]


def test_golden_online_sets():
    """It had the scores 1/32 to 19/32; then came row "a7", and a replayed one with a late label."""
    stream = gw.load(GOLDEN / "online_sets.gw")
    assert stream.n_pending_ == 2
    stream.update("yes", id="a7")
    assert stream.to_state().surplus == pytest.approx([-0.9])
    assert stream.replay([[0.75, 0.25]], [None]).tolist() == [[True, True]]
    assert stream.n_pending_ == 0
    assert stream.to_state().buffers[0].scores[-2:].tolist() == [0.75, 0.125]


def test_golden_review_budget():
    """It had decided on 100 rows whose risks ran from 1/32 to 10/32, ten times over."""
    budget = gw.load(GOLDEN / "review_budget.gw")
    assert (budget.budget, budget.n_rows_) == (0.25, 100)
    assert budget.decide([0.5, 0.5]) == (True, False, 0.05)


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("conformal_sets", "alpha", 2.0),
        ("conformal_sets", "groups", ["a"]),
        ("conformal_sets", "groups", None),
        ("conformal_sets", "rows.labels", np.full(38, 2)),
        ("conformal_sets", "rows.weights", np.ones(3)),
        ("online_sets", "buffers", []),
        ("online_sets", "surplus", np.array([np.nan])),
        ("online_sets", "pending.numbers", np.array([0, 9])),
        ("online_sets", "pending.scores", np.zeros((2, 1))),
        ("online_sets", "late_labels.label", np.array([2])),
        ("online_sets", "progress.damping", -1.0),
        ("review_budget", "window", 2**23 + 1),
        ("review_budget", "n_reviews", -1),
        ("review_budget", "recent_risks.weights", np.ones(1)),
    ],
)
def test_an_impossible_state_is_refused(reloaded, name, place, value):
    obj = gw.load(GOLDEN / f"{name}.gw")
    state = part = obj.to_state()
    *path, field = place.split(".")
    for step in path:
        part = getattr(part, step)
    setattr(part, field, value)
    obj.to_state = lambda: state
    with pytest.raises(ValueError, match=r"not a valid \.gw file"):
        reloaded(obj)


@pytest.mark.parametrize("n_classes", [2, 10, 23, 255, 511, 1000, 21_843])
def test_pending_rows_are_capped_above_the_default(n_classes):
    nothing, most = (np.zeros((0, n_classes)), []), most_pending(n_classes)
    assert gw.OnlineSets().fit(*nothing).to_state().settings.max_pending <= most
    engine = gw.OnlineSets(max_pending=most).fit(*nothing)._learned
    row_bytes = sum(ring[0].nbytes for ring in (engine._waiting, engine._inputs, engine._issued))
    assert most * row_bytes <= 320 * 2**20
    with pytest.raises(ValueError, match=f"max_pending must be at most {most} "):
        gw.OnlineSets(max_pending=most + 1).fit(*nothing)


@pytest.mark.parametrize("kind", [gw.ConformalSets, gw.OnlineSets])
def test_one_long_class_name_does_not_widen_the_others(reloaded, kind):
    classes = ["x" * 10_000, *range(999)]
    sets = reloaded(kind(classes=classes).fit(np.eye(1000)[1:20], range(19)))
    assert sets.classes_.tolist() == classes
    assert sets.classes_.nbytes == 8000
