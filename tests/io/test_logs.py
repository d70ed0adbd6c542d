"""Logs with a row for each call: pairing, gaps, scores and costs."""

import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import gatewise as gw
from gatewise.core.errors import InputError
from gatewise.io.model_names import match_model
from gatewise.io.tables import read_table

MODELS = ["small", "large"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def call(model, request, score, **fields):
    return {"model": model, "request": request, "score": score} | fields


def read(calls, models=MODELS, **options):
    options = {"format": "calls", "quality": "score"} | options
    return gw.read_log(write("log.jsonl", calls), models, **options)


BOTH = [call("small", "b", 1), call("large", "b", 1)]


def test_calls_are_paired_by_content_and_the_rest_are_accounted_for():
    calls = [call("large", "a", 1), call("small", "c", 1), call("small", "a", 0.5), *BOTH]
    calls += [call("large", "d", 1), call("other", "a", 1), call(None, "a", 1)]
    log = read([*calls, call("small", None, None, error="timeout")])
    assert log.X["request"].to_list() == ["a", "b"]
    assert log.quality.rows() == [(0.5, 1), (1, 1)]
    assert log.cost is None
    *lines, caution = log.summary.describe().splitlines()
    assert caution.startswith("Among those left out: 1 failed call to a cheap model.")
    assert lines == [
        "Paired 2 requests from 9 calls.",
        "Left out 1 call to other models ('other').",
        "Left out 1 call with no model.",
        "Left out 1 call with neither a request nor its id.",
        "Left out 1 request with no call to large.",
        "Left out 1 request with no call to small.",
    ]


def test_an_id_pairs_calls_that_differ_and_keeps_apart_those_that_do_not():
    calls = [call("small", "reworded", 0, job=1), call("large", "a", 1, job=1)]
    calls += [call("small", "a", 1, job=2), call("large", "a", 1, job=2)]
    calls += [call("small", "b", 1, job=3), call("large", "b", 0, job=4)]
    log = read(calls, fields={"request_id": "job"})
    assert log.X["request"].to_list() == ["a", "a", "b"]
    assert log.quality.rows() == [(0, 1), (1, 1), (1, 0)]
    assert log.summary.n_reworded == 1


def test_a_request_loses_its_model_and_its_metadata():
    chat = [{"role": "user", "content": "Hi"}]
    bodies = [
        {"model": "small", "messages": chat, "temperature": 0, "metadata": {"shadow": True}},
        {"temperature": 0, "stream": True, "messages": chat, "model": "large"},
    ]
    calls = [{"body": body, "score": 1} for body in bodies]
    log = read(calls, prompt="body", fields={"model": "body.model"})
    assert json.loads(log.X.item()) == {"messages": chat, "temperature": 0}
    wide = write("wide.jsonl", [{"body": bodies[0], "small": 1, "large": 1}])
    assert gw.read_log(wide, MODELS, prompt="body").X.equals(log.X)


def test_messages_are_paired_however_their_json_is_spelled():
    spellings = ['[{"role":"user","content":"Hi"}]', [{"content": "Hi", "role": "user"}]]
    calls = [call(model, chat, 1) for model, chat in zip(MODELS, spellings, strict=True)]
    assert read(calls).summary.n_requests == 1


def test_failures_and_empty_scores_count_against_the_cheap_model():
    calls = [call("small", "a", 5, error={"code": 500}), call("large", "a", 3, error=False)]
    calls += [call("small", "b", None), call("large", "b", None)]
    calls += [call("small", "c", 4, error=""), call("large", "c", 2, error="timeout")]
    log = read(calls, quality_range=(1, 5))
    assert log.quality.rows() == [(1, 3), (1, 5), (4, 5)]
    assert log.summary.failed == log.summary.unscored == {"small": 1, "large": 1}


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ((1, 2), (0.6, 0.7)),
        (("2025-01-01T10:00:01Z", "2025-01-01T11:00:00+01:00"), (0.2, 0.9)),
        ((1, 1), (0.2, 0.9)),
        ((1, None), (0.2, 0.9)),
        ((None, None), (0.2, 0.9)),
    ],
)
def test_of_repeats_the_first_counts_or_else_the_least_flattering(times, expected, step):
    calls = [call("small", "a", s, time=t) for s, t in zip((0.6, 0.2), times, strict=True)]
    calls += [call("large", "a", s, time=t) for s, t in zip((0.7, 0.9), times, strict=True)]
    log = read(calls[::step])
    assert (log.quality.row(0), log.summary.n_repeats) == (expected, 2)


@pytest.mark.parametrize("first_id", ["r", "other", None])
def test_a_retry_rescues_the_reference_but_not_the_cheap_model(first_id):
    calls = [call(m, "a", None, time=1, error="429", request_id=first_id) for m in MODELS]
    calls[1]["request_id"] = "r"
    calls += [call(model, "a", 0.8, time=2, request_id="r") for model in MODELS]
    assert read(calls + BOTH).quality.rows() == [(0, 0.8), (1, 1)]


@pytest.mark.parametrize(
    ("logged", "expected"),
    [
        ("gpt-4o-mini-2024-07-18", "gpt-4o-mini"),
        ("openai/gpt-4o-mini", "gpt-4o-mini"),
        ("gpt-4o", "gpt-4o-2024-08-06"),
        ("gpt-4o-2024-05-13", None),
        ("gpt-4o-mini-audio", None),
        ("llama", None),
        ("one/llama", "one/llama"),
    ],
)
def test_names_match_despite_a_missing_provider_or_date(logged, expected):
    models = ("gpt-4o-mini", "gpt-4o-2024-08-06", "one/llama", "two/llama")
    assert match_model(logged, models) == expected


def test_scores_are_joined_and_several_cannot_flatter():
    calls = [call(m, r, None, id=f"{m}-{r}") for r in "ab" for m in MODELS]
    scores = [("small-a", 0.2), ("small-a", 0.9), ("large-a", 0.3), ("large-a", 0.8)]
    pl.DataFrame([*scores, ("large-b", 0.5)], ["id", "mark"], orient="row").write_csv("marks.csv")
    log = read(calls, quality="mark", scores="marks.csv")
    assert log.quality.rows() == [(0.2, 0.8), (0, 0.5)]


def test_a_requests_scores_must_say_whose_they_are():
    calls = [call(model, "a", None, request_id=7) for model in MODELS]
    Path("marks.csv").write_text("job,llm,ok\n7,small,no\n7,large,yes\n")
    options = {"quality": "ok", "scores": "marks.csv"}
    log = read(calls, **options, join={"job": "request_id", "llm": "model"})
    assert log.quality.rows() == [(0, 1)]
    with pytest.raises(InputError, match="would share a score"):
        read(calls, **options, join={"job": "request_id"})
    with pytest.raises(InputError, match="No score in marks.csv belongs"):
        read(calls, **options, join={"job": "request"})


def test_costs_are_logged_or_given_or_looked_up():
    models, tokens = ["mine", "theirs", "gpt-4o"], {"input_tokens": 1000, "output_tokens": 100}
    calls = [call(model, "a", 1, **tokens) for model in models]
    calls[0]["cost"], calls[1]["cost"] = 9, 0.5
    calls += [call(model, "b", None, error="timeout") for model in models]
    log = read(calls, models, token_prices={"mine": (1, 2)})
    assert log.cost.rows() == [pytest.approx((0.0012, 0.5, 0.0035))] * 2
    assert "genai-prices" in log.summary.cost_sources["gpt-4o"]
    with pytest.warns(UserWarning, match=r"costs of \['small', 'large'\] are not known"):
        assert read([each | tokens for each in BOTH]).cost is None


def test_the_price_list_is_not_imported_until_it_is_needed():
    script = "import sys, gatewise.io.logs; sys.exit('genai_prices' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_log_without_failures_may_lack_their_field():
    with pytest.warns(UserWarning, match="no call has the field 'fault.code'"):
        assert read(BOTH, fields={"error": "fault.code"}).quality.rows() == [(1, 1)]


def test_a_folder_is_one_log_even_if_a_file_has_no_score():
    Path("log").mkdir()
    write("log/1.jsonl", [call("small", "a", None, time=None)])
    write("log/3.jsonl", [{"model": "other", "request": "a"}])
    pl.DataFrame([call("large", "a", 0.5, time=3), *BOTH]).write_parquet("log/2.parquet")
    log = gw.read_log("log", MODELS, format="calls", quality="score")
    assert log.quality.rows() == [(0, 0.5), (1, 1)]


@pytest.mark.parametrize(
    ("calls", "options", "message"),
    [
        (BOTH[:1], {}, "no call to 'large'. Its models are 'small'"),
        ([call("small", "a", 1), call("large", "b", 1)], {}, "no request went to all"),
        ([call("small", "a", None), call("large", "a", 1)], {}, "no score for 'small'"),
        ([call("small", "a", "fine"), call("large", "a", "poor")], {}, "must hold numbers"),
        ([each | {"time": "noon"} for each in BOTH], {}, "must hold the calls' times"),
        (BOTH, {"quality": None}, "the field of each call's score"),
        (BOTH, {"quality": "ok_{}"}, "is a field"),
        (BOTH, {"quality": "judge.score"}, "no column 'judge.score'"),
        (BOTH, {"features": ["score"]}, "cannot be a feature"),
        (BOTH, {"features": ["model"]}, "cannot be a feature"),
        (BOTH, {"fields": {"colour": "red"}}, "Each key of `fields`"),
        (BOTH, {"fields": {"time": "when"}}, "no column 'when'"),
        (BOTH, {"token_prices": {"small": (-1, 1)}}, "from 0 to"),
        (BOTH, {"format": "xml"}, "`format` must be one of"),
        (BOTH, {"format": "otel"}, "holds no call"),
        (BOTH, {"format": None, "scores": "s.csv"}, "need a `format`"),
    ],
)
def test_a_log_that_cannot_be_read_names_the_cause(calls, options, message):
    with pytest.raises(InputError, match=message):
        read(calls, **options)


def test_a_wide_log_fills_its_gaps_beyond_any_score_that_it_has():
    Path("log.csv").write_text("q,small,large,small_usd,large_usd\na,,-3,,4\nb,2,,1,4\nc,7,6,3,4\n")
    log = gw.read_log("log.csv", MODELS, prompt="q", cost="{}_usd")
    assert log.quality.rows() == [(-3, -3), (2, 7), (7, 6)]
    assert (log.X.columns, log.cost["small"].to_list()) == (["q"], [2, 1, 3])


CHATS = [
    [{"role": "user", "content": "Grüße"}],
    [{"role": "user", "content": "Hi", "name": "Ann"}, {"role": "assistant", "content": "Yes?"}],
]
NESTED = [{"messages": chat, "ok": {"small": n, "large": 1}} for n, chat in enumerate(CHATS)]


@pytest.mark.parametrize("name", ["log.jsonl", "log.json", "log.parquet", "log.csv"])
def test_nested_columns_are_read_alike_in_every_format(name):
    write("log.jsonl", NESTED)
    Path("log.json").write_text(json.dumps(NESTED, indent=2))
    pl.read_ndjson("log.jsonl").write_parquet("log.parquet")
    pl.DataFrame([{k: json.dumps(v) for k, v in row.items()} for row in NESTED]).write_csv(
        "log.csv"
    )
    log = gw.read_log(name, MODELS, prompt="messages", quality="ok.{}")
    assert [json.loads(cell) for cell in log.X["messages"]] == CHATS
    assert log.quality.rows() == [(0, 1), (1, 1)]


def test_a_column_is_no_feature_if_a_named_field_lies_inside_it():
    assert read_table(write("t.jsonl", NESTED), {"ok.small": "number"}).columns == [
        "messages",
        "ok.small",
    ]


def test_half_an_emoji_does_not_stop_a_log():
    assert read([call(model, "Hi \ud83d", 1) for model in MODELS]).X.item() == "Hi ?"
