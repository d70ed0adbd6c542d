import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import gatewise as gw

FILLER = [f"word{n}" for n in range(300)]
TOPICS = np.array(["refund", "card", "proof"])


def prompts(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    topic = rng.choice(TOPICS, n_rows)
    texts = [" ".join(rng.permutation([t, *rng.choice(FILLER, 6)])) for t in topic]
    return texts, topic, rng.random(n_rows) > np.where(topic == "proof", 0.6, 0.03)


@pytest.fixture(scope="module")
def router():
    texts, _, safe = prompts(2500)
    return gw.Router().fit(texts, safe)


@pytest.mark.parametrize("build", [list, tuple, np.array, pd.Series, pl.Series])
def test_a_router_reads_texts_in_any_container(router, build):
    texts, topic, _ = prompts(300, seed=1)
    routed = router.route(build(texts))
    assert routed[topic != "proof"].mean() > 0.95
    assert routed[topic == "proof"].mean() < 0.35


def test_a_text_scores_alike_alone_and_after_loading(router, tmp_path):
    texts = [*prompts(20, seed=1)[0], "", "漢字 🙂 \ud800", "x" * 100_000]
    gw.save(router, tmp_path / "router.gw")
    alone = [gw.load(tmp_path / "router.gw").score_samples([text])[0] for text in texts]
    np.testing.assert_array_equal(alone, router.score_samples(texts))
    assert b"refund" not in (tmp_path / "router.gw").read_bytes()


def test_a_missing_text_escalates_and_a_bare_one_is_refused(router):
    assert router.route([None, prompts(9)[0][1]]).tolist()[0] is False
    with pytest.raises(TypeError, match=r"Pass \[text\]"):
        router.route("one prompt")


def test_text_works_beside_other_columns():
    texts, topic, safe = prompts(3000)
    confidence = np.where(np.arange(3000) % 5, 0.0, -np.inf)
    table = pd.DataFrame({"confidence": confidence, "prompt": texts})
    routed = gw.Router().fit(table, safe & (confidence == 0)).route(table)
    assert routed[(topic != "proof") & (confidence == 0)].mean() > 0.9
    assert routed[confidence < 0].mean() < 0.1


def test_copies_of_a_prompt_count_once_unless_the_log_is_traffic():
    texts, _, safe = prompts(1000)
    once = gw.Router().fit(texts * 4, np.tile(safe, 4)).certificate_
    each_time = gw.Router(repeats="traffic").fit(texts * 4, np.tile(safe, 4)).certificate_
    assert (once.n_calibration, each_time.n_calibration) == (300, 1200)
    assert "routed distinct texts" in once.statement


def test_a_local_surrogate_replaces_a_labeller_without_calling_it(tmp_path):
    (texts, labels, _), (new, new_labels, _), asked = prompts(900), prompts(200, seed=1), []

    def labeller(batch):
        asked.extend(batch)
        return [next(word for word in text.split() if word in TOPICS) for text in batch]

    model = gw.RoutedClassifier(labeller, alpha=0.05).fit(texts, answers=labels)
    assert not asked
    gw.save(model, tmp_path / "model.gw")
    prediction, routed, _ = gw.load(tmp_path / "model.gw", reference=labeller).decide(new)
    assert routed.mean() > 0.9
    assert (prediction == new_labels).mean() > 0.95
    assert asked == np.array(new)[~routed].tolist()


def test_a_pipeline_on_text_is_a_reference():
    texts, labels, _ = prompts(900)
    model = gw.RoutedClassifier(make_pipeline(CountVectorizer(), LogisticRegression()))
    assert model.fit(texts, labels).score(*prompts(200, seed=1)[:2]) > 0.95
    with pytest.raises(ValueError, match="cannot read text"):
        gw.RoutedClassifier().fit(texts, labels)


def test_a_score_given_to_text_is_routed():
    texts, topic, _ = prompts(900)
    model = gw.RoutedRegressor(tolerance=0.3).fit(texts, answers=1.0 * (topic == "card"))
    assert model.certificate_.routed_share > 0.8


def test_ready_made_vectors_get_a_kernel_surrogate_that_holds_none_of_them():
    rng = np.random.default_rng(0)
    labels = rng.integers(8, size=1200)
    vectors = rng.normal(size=(8, 128))[labels] + 2 * rng.normal(size=(1200, 128))
    model = gw.RoutedClassifier(alpha=0.05).fit(vectors, answers=labels)
    kernel = model.surrogate_.program
    stored = kernel.landmarks / kernel.scale + kernel.centre
    assert model.certificate_.routed_share > 0.9
    assert np.linalg.norm(stored[:50, None] - vectors, axis=2).min() > 5
