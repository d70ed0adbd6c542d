"""Routers on a log of chat requests, in which the system prompt and the last message matter."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gatewise as gw
from gatewise.cli import main
from gatewise.core.errors import InputError, LeakageError

EASY, HARD = "You sort groceries.", "You advise surgeons."


def request(prompt="Please list item 7", system=EASY, earlier=None, **fields):
    turns = [("system", system), ("user", earlier), ("assistant", earlier and "Done.")]
    messages = [{"role": r, "content": text} for r, text in [*turns, ("user", prompt)] if text]
    return {"model": "large", "messages": messages, **fields}


def make_log(n_rows=1500, start=0):
    rng = np.random.default_rng(start)
    systems, verbs = rng.choice([EASY, EASY, HARD], n_rows), rng.choice(["list", "prove"], n_rows)
    earlier = rng.choice([None, "Please list item 1", "Please prove item 1"], n_rows)
    prompts = [f"Please {verb} item {n}" for n, verb in enumerate(verbs, start)]
    requests = list(map(request, prompts, systems.tolist(), earlier))
    return requests, (systems == EASY) & (verbs == "list")


REQUESTS, SAFE = make_log()
NEW, NEW_SAFE = make_log(300, start=1500)
FORMS = {
    "dicts": list,
    "JSON": lambda requests: [json.dumps(each) for each in requests],
    "messages": lambda requests: [each["messages"] for each in requests],
    "pandas series": lambda requests: pd.Series([each["messages"] for each in requests]),
    "polars series": lambda requests: pl.Series("chat", [each["messages"] for each in requests]),
    "pandas frame": lambda requests: pd.DataFrame({"chat": requests, "tier": "gold"}),
    "polars frame": lambda requests: pl.DataFrame({"chat": requests, "tier": "gold"}),
}


@pytest.fixture(scope="module")
def router():
    """Its log has a gap and a rare system prompt, neither of which may let new kinds in."""
    odd = [None, None, *(request(system=f"Rare {n}.") for n in range(5))]
    return gw.Router(alpha=0.05).fit([*odd, *REQUESTS], [*[True] * 7, *SAFE])


def assert_finds_the_safe_rows(routed):
    assert routed[NEW_SAFE].all()
    assert NEW_SAFE[routed].mean() > 0.85


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_gate_reads_the_system_prompt_and_tells_the_last_turn_from_others(form):
    router = gw.Router(alpha=0.05).fit(form(REQUESTS), SAFE)
    assert_finds_the_safe_rows(router.route(form(NEW)))


def test_every_form_of_a_request_gets_the_same_score(router):
    scores = router.policy_.decide(NEW).score
    as_responses = [{"input": each["messages"]} for each in NEW]
    for X in (FORMS["JSON"](NEW), FORMS["messages"](NEW), as_responses):
        np.testing.assert_array_equal(router.policy_.decide(X).score, scores)


@pytest.mark.parametrize(
    "unlike",
    [
        {"system": "You advise oncologists."},
        {"response_format": {"type": "json_object"}},
        {"reasoning_effort": "high"},
        {"n": 3},
        {"tools": [{"type": "function", "function": {"name": "look_up"}}]},
        {"previous_response_id": "resp_1"},
        {"prompt": [{"type": "text", "text": "Please list item 7"}, {"type": "image_url"}]},
        {"earlier": "Please list item 7 " * 100},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_kind_that_training_never_showed_goes_to_the_reference(router, unlike):
    made = router.policy_.decide([request(stream=True, user="ann"), request(**unlike)])
    assert made.routed.tolist() == [True, False]
    assert np.isnan(made.score[1])
    assert router.answer(request(**unlike), lambda model: (model, None))[0] == "reference"


def test_the_file_remembers_the_reader_and_holds_no_system_prompt(router, tmp_path):
    gw.save(router, path := tmp_path / "router.gw")
    X = [*NEW, request(n=2)]
    scores = router.policy_.decide(X).score
    np.testing.assert_array_equal(gw.load_policy(path).decide(X).score, scores)
    assert not any(word in path.read_bytes() for word in (b"groceries", b"surgeons", b"Rare"))


def test_system_prompts_that_do_not_repeat_are_read_as_text():
    def personal(requests, start):
        told = [(each["messages"][0]["content"], each["messages"][1:]) for each in requests]
        return [{"system": f"{s} Case {n}.", "messages": m} for n, (s, m) in enumerate(told, start)]

    router = gw.Router(alpha=0.05).fit(personal(REQUESTS, 0), SAFE)
    assert_finds_the_safe_rows(router.route(personal(NEW, 1500)))


def test_training_requests_are_recognised_in_another_form():
    with pytest.raises(LeakageError):
        gw.Router().fit(REQUESTS, SAFE, X_cal=FORMS["JSON"](REQUESTS[:600]), safe_cal=SAFE[:600])


def test_what_is_no_request_is_refused(router):
    with pytest.raises(InputError, match="must hold chat requests"):
        router.route([request(), {"text": "a"}])
    with pytest.raises(TypeError, match=r"Pass \[request\]"):
        router.route(request())


def test_a_ladder_steps_through_a_request_whose_column_is_called_messages():
    X = pl.DataFrame({"messages": FORMS["JSON"](REQUESTS), "sure": np.linspace(0, 1, 1500)})
    quality = {"small": SAFE, "medium": SAFE, "large": np.ones(1500)}
    ladder = gw.Ladder(list(quality), alpha=0.05, confidence={"small": "sure"})
    ladder.fit(X, quality, {"small": 1, "medium": 9, "large": 15})

    def chosen(row):
        return ladder.answer(row, lambda model: (model, 0.5))[0]

    for row in (request(), request()["messages"], json.dumps(request()), {"messages": request()}):
        assert chosen(row) == "small"
    assert chosen(request(n=2)) == "large"
    in_a_batch = ladder.choose(pl.DataFrame({"messages": FORMS["JSON"](NEW), "sure": 0.5}))
    assert list(map(chosen, NEW)) == in_a_batch.tolist()
    assert_finds_the_safe_rows(in_a_batch == "small")


def test_a_reference_gets_the_requests_as_they_came():
    def llm(requests):
        return ["easy" if each["messages"][0]["content"] == EASY else "hard" for each in requests]

    model = gw.RoutedClassifier(llm, alpha=0.05).fit(REQUESTS)
    X = [request(), request(system=HARD), request(system="You are new.")]
    assert model.predict(X).tolist() == ["easy", "hard", "hard"]
    assert model.route(NEW).mean() > 0.9
    assert not model.route(X)[2]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_the_commands_read_a_column_of_requests(tmp_path, suffix):
    def write(name, requests, safe):
        cells = FORMS["JSON" if suffix == "csv" else "dicts"](requests)
        log = pl.DataFrame({"chat": pl.Series(cells), "small": safe, "large": True})
        writer = getattr(log, f"write_{'ndjson' if suffix == 'jsonl' else suffix}")
        writer(path := tmp_path / f"{name}.{suffix}")
        return str(path)

    old = write("old", REQUESTS, SAFE)
    new = write("new", [request(n=2), *NEW], [True, *NEW_SAFE])
    model, routes, page = (str(tmp_path / name) for name in ("m.gw", "routes.csv", "r.html"))
    options = ["--prompt", "chat", "--models", "small", "large", "--alpha", "0.05"]
    assert main(["fit", old, *options, "-o", model]) == 0
    assert main(["predict", model, new, "-o", routes]) == 0
    assert main(["report", model, new, "-o", page]) == 0
    routed = pl.read_csv(routes)["routed"].to_numpy()
    assert not routed[0]
    assert_finds_the_safe_rows(routed[1:])
