import numpy as np
import polars as pl
import pytest

import gatewise as gw
from gatewise.runtime.choice import Choice

MODELS = ["small", "useless", "medium", "large"]
COST = {"small": 1, "useless": 3, "medium": 10, "large": 100}
CONFIDENCE = {"small": "sure_small", "useless": "sure_useless"}


def draw(n_rows, seed=0):
    """The true risks are known: the small model senses when it fails; the medium rarely fails."""
    rng = np.random.default_rng(seed)
    hard, sure, noise = rng.random((3, n_rows))
    risk = {
        "small": np.where(sure > 0.5, 0.03, 0.7),
        "useless": np.full(n_rows, 0.6),
        "medium": np.where(hard > 0.8, 0.7, 0.04),
        "large": np.zeros(n_rows),
    }
    quality = {model: rng.random(n_rows) >= chance for model, chance in risk.items()}
    return pl.DataFrame({"hard": hard, "sure_small": sure, "sure_useless": noise}), quality, risk


@pytest.fixture(scope="module")
def ladder():
    return gw.Ladder(MODELS, confidence=CONFIDENCE).fit(*draw(4000)[:2], COST)


def true_violation(ladder, X, risk):
    chosen = ladder.choose(X)
    return sum(risk[model][chosen == model].sum() for model in MODELS) / max(
        ladder.route(X).sum(), 1
    )


def test_the_ladder_is_cheaper_than_each_pair(ladder):
    X, _, _ = draw(5000, seed=1)
    assert [ladder.rungs_[0].model, ladder.rungs_[-1].model] == ["small", "medium"]
    for cheap in ("small", "medium"):
        confidence = {cheap: CONFIDENCE[cheap]} if cheap in CONFIDENCE else None
        train, quality, _ = draw(4000)
        pair = gw.Ladder([cheap, "large"], confidence=confidence)
        pair.fit(train.select("hard", *(confidence or {}).values()), quality, COST)
        assert ladder.spending(X, COST).mean() < 0.8 * pair.spending(X, COST).mean()


def test_false_certificates_stay_within_delta():
    ladder = gw.Ladder(MODELS, confidence=CONFIDENCE).fit(*draw(2000)[:2], COST)
    (new, _, risk), runs = draw(20_000, seed=1), 200
    scores, chosen = (
        ladder.score_samples(new),
        ladder.calibrate(new, dict.fromkeys(MODELS, 1)).choose(new),
    )
    row_risk = np.select([chosen == model for model in MODELS], list(risk.values()))
    violations = [
        row_risk[ladder.calibrate(*draw(600, seed)[:2]).certificate_.route(scores)].mean()
        for seed in range(10, 10 + runs)
    ]
    assert np.mean(np.array(violations) > 0.1) <= 0.1 + 3 * np.sqrt(0.09 / runs)
    assert np.mean(violations) > 0.06


def test_the_model_that_would_answer_does_not_depend_on_the_threshold():
    ladder = gw.Ladder(MODELS, confidence=CONFIDENCE).fit(*draw(2000)[:2], COST)
    new, quality, _ = draw(2000, seed=1)
    ladder.set_params(alpha=[0.06, 0.3]).calibrate(new, quality)
    loose, strict = (ladder.select(level).choose(new) for level in (0.3, 0.06))
    assert (strict != loose).any()
    assert ((strict == loose) | (strict == "large")).all()


def test_a_live_request_calls_only_what_is_paid_for(ladder):
    X, _, _ = draw(60, seed=1)
    for row, model, cost in zip(
        X.rows(named=True), ladder.choose(X), ladder.spending(X, COST), strict=True
    ):
        asked = []

        def ask(name, row=row, asked=asked):
            asked.append(name)
            return f"{name}'s answer", row.get(f"sure_{name}")

        assert ladder.answer({"hard": row["hard"]}, ask) == (model, f"{model}'s answer")
        assert sum(COST[name] for name in asked) == cost


def test_it_loads_and_needs_no_column_of_an_unused_model(ladder, tmp_path):
    X, _, risk = draw(5000, seed=1)
    gw.save(ladder, tmp_path / "ladder.gw")
    loaded = gw.load(tmp_path / "ladder.gw")
    np.testing.assert_array_equal(loaded.choose(X.drop("sure_useless")), ladder.choose(X))
    assert true_violation(loaded, X, risk) < 0.11


def test_the_pick_by_hand():
    """Model 0 may be asked. Its bonus draws the second row to it, where its confidence is low."""
    choice = Choice(np.array([0, 1]), np.array([0]), np.array([0]), np.array([0.15]), 0.1)
    before = [[0.9, 0.0], [0.1, 0.0], [0.0, 0.3], [0.0, 0.3], [0.9, 0.9]]
    after = [[9.0, 9.0], [0.8, 0.1], [-0.2, 0.3], [0.0, 0.3], [9.0, 9.0]]
    costs = np.array([[0.1, 0.5, 1.0]] * 4 + [[2.0, 1.5, 1.0]])
    known = np.array([[False], [True], [True], [False], [True]])
    scores, candidate, n_asked = choice.pick(np.stack([before, after], axis=1), costs, known)
    np.testing.assert_allclose(scores, [0, -0.2, 0.2, np.nan, np.nan])
    assert (candidate[:3].tolist(), n_asked.tolist()) == ([1, 1, 0], [0, 1, 1, 1, 0])


def specialists(n_rows, seed=0):
    """Each of two cheap models is as good as the reference on its own topic, and on no other."""
    rng = np.random.default_rng(seed)
    topic = rng.choice(["sums", "poems", "proofs"], n_rows)
    chance = {"adder": 0.3 + 0.6 * (topic == "sums"), "poet": 0.3 + 0.6 * (topic == "poems")}
    chance |= {"weak": np.full(n_rows, 0.3), "large": np.full(n_rows, 0.9)}
    prompts = [f"help me with these {each} please, part {seed}-{n}" for n, each in enumerate(topic)]
    return prompts, {model: rng.random(n_rows) < p for model, p in chance.items()}, chance, topic


PRICES = {"adder": 2, "poet": 3, "weak": 1, "large": 50}


@pytest.mark.parametrize(
    "promise",
    [
        {"max_drop": 0.03},
        {"alpha": 0.13},
        {"max_error_growth": 0.4},
        {"keep_recall": 0.85},
    ],
)
def test_each_request_gets_its_specialist_under_any_promise(promise):
    prompts, quality, _, topic = specialists(4000)
    ladder = gw.Ladder(list(PRICES), **promise).fit(prompts, quality, PRICES, labels=topic)
    new, _, _, topic = specialists(600, seed=1)
    chosen = ladder.choose(new)
    assert np.mean(chosen[topic == "sums"] == "adder") > 0.85
    assert np.mean(chosen[topic == "poems"] == "poet") > 0.85
    assert np.mean(chosen[topic == "proofs"] == "large") > 0.7
    assert [ladder.answer(p, lambda name: (name, None))[0] for p in new[:20]] == [*chosen[:20]]


def test_the_order_of_the_cheap_models_does_not_matter():
    (prompts, quality, *_), new = specialists(1500), specialists(300, seed=1)[0]
    first, second = (
        gw.Ladder([*cheap, "large"], max_drop=0.05).fit(prompts, quality, PRICES)
        for cheap in (["adder", "poet", "weak"], ["weak", "poet", "adder"])
    )
    assert first.choose(new).tolist() == second.choose(new).tolist()


def test_with_too_few_rows_to_expect_a_certificate_the_rule_is_still_sensible():
    prompts, quality, *_ = specialists(1500)
    ladder = gw.Ladder(["weak", "poet", "adder", "large"], max_drop=0.03, calibration_size=20)
    assert not ladder.fit(prompts, quality, PRICES).certificate_.certified
    assert ladder.calibrate(*specialists(3000, seed=1)[:2]).certificate_.routed_share > 0.6


def test_false_certificates_of_a_drop_stay_within_delta():
    ladder = gw.Ladder(MODELS, max_drop=0.04, confidence=CONFIDENCE).fit(*draw(2000)[:2], COST)
    (new, _, risk), runs = draw(20_000, seed=1), 200
    made = ladder.policy_.decide(new)
    row_risk = np.array(list(risk.values()))[made.candidate, np.arange(len(new))]
    drops = [
        np.mean(row_risk * ladder.calibrate(*draw(600, seed)[:2]).certificate_.route(made.score))
        for seed in range(10, 10 + runs)
    ]
    assert np.mean(np.array(drops) > 0.04) <= 0.1 + 3 * np.sqrt(0.09 / runs)
    assert np.mean(drops) > 0.02


def test_the_alternatives_are_measured_at_the_same_cost(tmp_path):
    prompts, quality, *_ = specialists(3000)
    ladder = gw.Ladder(list(PRICES), max_drop=0.03).fit(prompts, quality, PRICES)
    new, quality, _, topic = specialists(4000, seed=1)
    found = gw.alternatives(ladder, new, quality, by=topic)
    ours, mix, by_topic = found["this router"], found["best random mix"], found["by the column"]
    assert found["large alone"] == pytest.approx((50, quality["large"].mean()))
    assert ours.cost == pytest.approx(ladder.spending(new).mean())
    assert mix.cost == pytest.approx(ours.cost) == pytest.approx(by_topic.cost, rel=0.1)
    assert mix.quality == pytest.approx(0.5 + 0.4 * (ours.cost - 2) / 48, abs=0.02)
    assert by_topic.quality == pytest.approx(ours.quality, abs=0.015)
    assert "weak alone" in str(found)
    gw.write_report(ladder, new, quality, versus=topic, path=tmp_path / "r.html")
    assert all(name in (tmp_path / "r.html").read_text() for name in found)
    fewer = {model: quality[model] for model in ladder.policy_.used_names}
    assert len(gw.alternatives(ladder, new, fewer)) == len(fewer) + 2


@pytest.mark.parametrize(
    ("options", "cost", "message"),
    [
        ({"models": ["large"]}, COST, "2 to 32 different names"),
        ({"models": MODELS}, {"small": 1}, "lacks 'useless'"),
        ({"models": MODELS}, COST | {"small": -1}, "must not be negative"),
        ({"models": MODELS, "tolerance": 1}, COST, "allows anything"),
        ({"models": MODELS, "confidence": {"small": "nope"}}, COST, "lacks the column 'nope'"),
    ],
)
def test_unsound_setups_are_refused(options, cost, message):
    with pytest.raises(ValueError, match=message):
        gw.Ladder(**options).fit(*draw(200)[:2], cost)


def test_new_parameters_do_not_change_what_was_certified():
    X, quality, _ = draw(600)
    ladder = gw.Ladder(["medium", "large"]).fit(X, quality, COST)
    before = ladder.is_safe(X, quality)
    assert (ladder.set_params(tolerance=1).is_safe(X, quality) == before).all()
    with pytest.raises(ValueError, match="not fitted"):
        ladder.set_params(models=["large", "medium"]).choose(X)


def two_cheap_models(right_a, right_b=0.99, n_rows=4000):
    rng = np.random.default_rng(0)
    X = pl.DataFrame({"x": rng.random(n_rows), "group": np.tile(["u", "v"], n_rows // 2)})
    chances = {"a": right_a, "b": right_b, "ref": 1}
    return X, {model: rng.random(n_rows) < chance for model, chance in chances.items()}


HEAVY = np.random.default_rng(1).random(4000) < 0.15


@pytest.mark.parametrize(
    ("right_a", "settings", "fitting", "cost", "most"),
    [
        (np.where(HEAVY, 0.6, 1), {}, {"sample_weight": 1 + 2 * HEAVY}, (1, 3, 20), 3.1),
        (np.tile([1, 0.86], 2000), {"certify_by": "group"}, {}, (1, 3, 20), 3.1),
        (0.93, {"alpha": [0.03, 0.12, 0.15, 0.2]}, {}, (1, 10, 20), 10.1),
        (0.97, {}, {}, (1, 3, 1000), 2.1),
    ],
    ids=["weights", "groups", "levels", "dear reference"],
)
def test_the_rule_is_tuned_for_what_will_be_certified(right_a, settings, fitting, cost, most):
    X, quality = two_cheap_models(right_a)
    ladder = gw.Ladder(list(quality), **settings)
    ladder.fit(X, quality, dict(zip(quality, cost, strict=True)), **fitting)
    assert ladder.spending(X).mean() < most


def test_a_second_confidence_does_not_make_it_dearer():
    sure = np.random.default_rng(1).random((2, 4000))
    X, quality = two_cheap_models(
        np.where(sure[0] > 0.4, 0.99, 0.3), np.where(sure[1] > 0.25, 0.99, 0.6)
    )
    X, cost = X.with_columns(ca=sure[0], cb=sure[1]), {"a": 1, "b": 3, "ref": 20}
    one, both = (
        gw.Ladder(list(cost), confidence=confidence).fit(X.drop(unread), quality, cost).spending(X)
        for confidence, unread in [({"a": "ca"}, ["cb"]), ({"a": "ca", "b": "cb"}, [])]
    )
    assert both.mean() < 1.1 * one.mean()
    with pytest.raises(ValueError, match="its own column"):
        gw.Ladder(list(cost), confidence={"a": "ca", "b": "ca"}).fit(X, quality, cost)


def test_a_confidence_that_is_never_read_need_not_be_given():
    prompts, quality, *_ = specialists(1500)
    X = pl.DataFrame({"sure": np.random.default_rng(0).random(1500), "prompt": prompts})
    ladder = gw.Ladder(list(PRICES), max_drop=0.05, confidence={"weak": "sure"})
    ladder.fit(X, quality, PRICES | {"weak": 30})
    assert [rung.confidence for rung in ladder.rungs_] == [None] * len(ladder.rungs_)
    assert ladder.choose(prompts[:9]).tolist() == ladder.choose(X[:9]).tolist()
