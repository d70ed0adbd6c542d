import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gatewise as gw
from benchmarks.label_worlds import calibrated
from gatewise.core.errors import FileFormatError, InputError
from gatewise.labelling.journal import open_journal
from gatewise.labelling.promises import Agreement

TOPICS = {"card": "card", "pin": "card", "refund": "refund", "charged": "refund", "atm": "cash"}


def make_texts(n_rows, seed=0):
    rng, filler = np.random.default_rng(seed), [f"word{n}" for n in range(40)]
    return [" ".join([*rng.choice(filler, 5), rng.choice([*TOPICS])]) for _ in range(n_rows)]


def topics(texts):
    return [TOPICS[text.split()[-1]] for text in texts]


class Counting:
    """A reference that notes what it is asked, and may fail once it has answered so many rows."""

    def __init__(self, answer=topics, fails_after=np.inf):
        self.rows, self._answer, self._fails_after = [], answer, fails_after

    def __call__(self, rows):
        if len(self.rows) >= self._fails_after:
            raise ConnectionError("down")
        self.rows += list(rows)
        return self._answer(rows)


def test_text_is_learned_and_each_copy_is_asked_once():
    texts, reference = make_texts(1500) * 2, Counting()
    result = gw.label(texts, reference, agreement=0.95)
    assert result.calls == len(reference.rows) == len(set(reference.rows)) < 300
    assert result.asked.tolist() == [text in set(reference.rows) for text in texts]
    assert set(result.labelled_by) == {"reference", "local"}
    assert np.mean(result.labels == topics(texts)) >= 0.95
    assert "95% of the 3,000 rows" in str(result)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_the_reference_gets_rows_of_the_users_own_table(frame):
    rng = np.random.default_rng(0)
    size = np.where(rng.random(800) < 0.02, np.nan, rng.random(800))
    X = frame({"size": size, "town": rng.choice(["Oslo", "Bergen"], 800)})

    def reference(rows):
        assert type(rows) is frame
        return (rows["size"].to_numpy() > 0.5) & (rows["town"].to_numpy() == "Oslo")

    result = gw.label(X, reference, agreement=0.9)
    assert result.labels.dtype == bool
    assert np.mean(result.labels == reference(X)) >= 0.9
    assert result.calls < 300


def test_vectors_are_learned():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(6, 80))
    X = centres[rng.integers(6, size=1500)] + rng.normal(size=(1500, 80))
    result = gw.label(X, lambda rows: (rows @ centres.T).argmax(axis=1), agreement=0.95)
    assert np.mean(result.labels == (X @ centres.T).argmax(axis=1)) >= 0.95
    assert result.calls < 300


def test_the_local_model_mends_a_cheap_model_that_confuses_two_classes():
    texts = make_texts(2000)
    cheap = ["card" if topic == "cash" else topic for topic in topics(texts)]
    alone, both = (
        gw.label(texts, topics, agreement=0.97, cheap_answers=cheap, learn=learn)
        for learn in (False, True)
    )
    assert both.calls < alone.calls / 3
    assert set(both.labelled_by) == {"reference", "cheap", "local"}
    assert np.mean(both.labels == topics(texts)) >= 0.97


def test_free_form_answers_come_from_the_cheap_model_unless_it_has_none():
    texts = [f"What is {n} + 1?" for n in range(1000)]
    cheap = [None if n % 50 == 0 else f"{n + 1}.0" for n in range(1000)]
    add = Counting(lambda rows: [str(int(row.split()[2]) + 1) for row in rows])
    result = gw.label(texts, add, agreement=0.95, cheap_answers=cheap)
    assert [float(label) for label in result.labels] == list(range(1, 1001))
    assert result.asked[::50].all()
    assert result.calls < 300


def test_a_filter_finds_one_class_of_several():
    texts = make_texts(2000)
    result = gw.label(texts, topics, positive="cash", recall=0.9, precision=0.9)
    assert np.mean((result.labels == "cash") == (np.array(topics(texts)) == "cash")) > 0.98
    assert set(result.labels[~result.asked]) == {"cash", None}
    assert result.calls < 600


def test_a_filter_without_positives_asks_nearly_everything():
    texts = make_texts(300)
    result = gw.label(texts, lambda rows: ["no"] * len(rows), positive="yes", recall=0.9)
    assert set(result.labels) == {"no"}
    assert result.calls > 250


@pytest.mark.parametrize("promise", [{"agreement": 0.9}, {"positive": "a", "precision": 0.9}])
def test_a_file_of_one_class_is_cheap(promise):
    result = gw.label(make_texts(1000), lambda rows: ["a"] * len(rows), **promise)
    assert set(result.labels) == {"a"}
    assert result.calls < 300


@pytest.mark.parametrize("n_rows", [1, 2, 9])
@pytest.mark.parametrize("promise", [{"agreement": 1}, {"positive": "card", "recall": 0.9}])
def test_a_tiny_file_is_labelled(n_rows, promise):
    texts = make_texts(n_rows)
    result = gw.label(texts, topics, **promise)
    assert (result.labels == "card").tolist() == [topic == "card" for topic in topics(texts)]
    assert result.certificate.n_rows == n_rows


def test_the_allowance_is_not_lost_to_rounding():
    assert Agreement(0.9).allowance(0, 100, 0) == 10
    assert Agreement(0.9).allowance(0, 99, 0) == 9


def test_unreadable_replies_are_reported_and_count_as_errors_in_the_sample():
    def reference(rows):
        return [None if row % 3 == 0 else "a" for row in rows]

    with pytest.warns(UserWarning, match="gave no label"):
        result = gw.label(range(900), reference, agreement=0.95, cheap_answers=["a"] * 900)
    assert result.unreadable.tolist() == (result.asked & (np.arange(900) % 3 == 0)).tolist()
    assert set(result.labels[result.unreadable]) == {None}
    assert result.certificate.n_unreadable == result.unreadable.sum() >= 300 - 45
    assert "unreadable" in result.certificate.statement


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_job_that_fails_midway_resumes_with_the_same_result(on_disk, tmp_path):
    texts, arguments = make_texts(1500), {"agreement": 0.98, "batch_size": 20}
    whole, broken, rest = Counting(), Counting(fails_after=70), Counting()
    expected = gw.label(texts, whole, **arguments)
    if on_disk:
        arguments["journal"] = tmp_path / "job.journal"
    with pytest.raises(ConnectionError) as failure:
        gw.label(texts, broken, **arguments)
    so_far = failure.value.labelling
    assert so_far.certificate is None
    assert so_far.asked.sum() == 70
    result = gw.label(texts, rest, resume=None if on_disk else so_far, **arguments)
    assert broken.rows + rest.rows == whole.rows
    assert result.labels.tolist() == expected.labels.tolist()
    assert result.certificate == expected.certificate


def test_a_budget_stops_the_job_without_a_certificate():
    world, seen = calibrated(np.random.default_rng(0), 2000), []
    with pytest.warns(UserWarning, match="nothing is certified"):
        part = world.label(0, agreement=0.95, max_calls=130, progress=seen.append)
    assert (part.calls, part.asked.sum(), part.certificate) == (130, 130, None)
    assert (part.labels == np.where(part.asked, world.truth, world.cheap)).all()
    whole = world.label(0, agreement=0.95, resume=part)
    assert whole.calls == world.label(0, agreement=0.95).calls
    assert seen[-1].calls == 130
    assert 0.5 < seen[-1].expected_calls / whole.calls < 2


def test_a_result_of_the_wrong_length_is_refused_and_earlier_ones_are_kept():
    def reference(rows):
        batches.append(rows)
        return topics(rows)[len(batches) > 1 :]

    batches = []
    with pytest.raises(InputError, match="one value a row, 20") as failure:
        gw.label(make_texts(900), reference, agreement=0.95, batch_size=30)
    assert failure.value.labelling.calls == 30


def test_a_journal_is_locked_and_never_another_file(tmp_path):
    def run(name):
        gw.label(make_texts(20), topics, agreement=0.9, journal=tmp_path / name)

    (tmp_path / "notes.txt").write_text("Not a journal. " * 20)
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE accounts (name)")
    for name in ("notes.txt", "other.db"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(FileFormatError):
            run(name)
        assert (tmp_path / name).read_bytes() == before
    for _ in ("new", "existing"):
        with open_journal(tmp_path / "job"), pytest.raises(InputError, match="Another job"):
            run("job")


def test_the_local_model_is_certified_for_new_rows_and_saved(tmp_path):
    texts, new, reference = make_texts(2000), make_texts(500, seed=1), Counting()
    result = gw.label(texts, reference, agreement=0.95, calibration_size=200)
    gw.save(result.fit_router(), tmp_path / "topics.gw")
    assert len(reference.rows) == result.calls
    policy = gw.load_policy(tmp_path / "topics.gw")
    assert policy.certificate.levels == {"max_drop": 0.05}
    assert policy.certificate.n_calibration == 200
    made = policy.decide(new)
    assert made.routed.mean() > 0.9
    assert np.mean((made.prediction == topics(new))[made.routed]) > 0.95
    with pytest.raises(InputError, match="calibration_size"):
        gw.label(texts[:20], topics, agreement=0.9).fit_router()


def test_the_router_learns_nothing_from_the_answers_on_its_calibration_rows():
    texts, arguments = make_texts(600), {"agreement": 0.9, "calibration_size": 100}
    first = gw.label(texts, topics, **arguments).router_data
    aside = {texts[row] for row in first.calibration}

    def changed(rows):
        return ["other" if row in aside else topics([row])[0] for row in rows]

    assert gw.label(texts, changed, **arguments).router_data.labels.tolist() == [*first.labels]


@pytest.mark.parametrize("positive", ["Card", 1])
def test_a_misspelled_positive_label_stops_the_job_after_one_batch(positive):
    reference = Counting()
    with pytest.raises(InputError, match="Spell it as they do"):
        gw.label(make_texts(900), reference, positive=positive, recall=0.9)
    assert len(reference.rows) == 50


def test_cheap_answers_that_are_spelled_differently_get_a_warning():
    texts = make_texts(300)
    cheap = [topic.upper() for topic in topics(texts)]
    with pytest.warns(UserWarning, match="spelled differently"):
        gw.label(texts, topics, agreement=0.9, cheap_answers=cheap)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agreement": None}, "Say what to promise"),
        ({"recall": 0.9, "positive": "card"}, "Say what to promise"),
        ({"agreement": None, "recall": 0.9}, "Say what to promise"),
        ({"agreement": 95}, "at most 1"),
        ({"delta": 0}, "between 0 and 1"),
        ({"X": []}, "no rows"),
        ({"X": "one text"}, "got a str"),
        ({"X": np.zeros((30, 4, 4))}, "nothing to guess"),
        ({"learn": False}, "nothing to guess"),
        ({"cheap_answers": ["card"]}, "one value a row"),
        ({"cheap_confidence": [1] * 30}, "needs `cheap_answers`"),
        ({"cheap_answers": ["card"] * 30, "cheap_confidence": [1]}, "one number a row"),
        ({"calibration_size": 30}, "under the 30 rows"),
        ({"X": range(30), "calibration_size": 9}, "takes texts or a table"),
        ({"X": np.eye(30), "embedding": "folder"}, "no column holds text"),
        ({"journal": "unused", "random_state": None}, "must be a number"),
    ],
)
def test_bad_input_is_refused_before_any_call(arguments, message):
    reference = Counting()
    with pytest.raises(InputError, match=message):
        gw.label(**{"X": make_texts(30), "reference": reference, "agreement": 0.9} | arguments)
    assert not reference.rows


def test_a_stored_journal_is_not_paid_for_again(tmp_path):
    journal = shutil.copy(Path(__file__).parents[1] / "golden/v2/labels.journal", tmp_path)
    rows = [f"row {n}" for n in range(40)]
    result = gw.label(rows, lambda _: pytest.fail("It was asked."), agreement=1.0, journal=journal)
    assert result.labels.tolist() == [True, False] * 20
