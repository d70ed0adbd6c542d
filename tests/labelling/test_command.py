"""`gatewise label` against a local stand-in for the endpoints."""

import json
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from benchmarks.stand_in import INPUT_TOKENS, OUTPUT_TOKENS, Said, serving
from gatewise.cli import main
from gatewise.gateway.labelling import pacing
from gatewise.labelling.prompts import AllowedLabels

PRICE = ("--reference-price", "10", "50")
DOLLARS_A_CALL = (10 * INPUT_TOKENS + 50 * OUTPUT_TOKENS) / 1e6


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pacing, "FIRST_BACKOFF", 0.001)


def write_rows(n_rows):
    words = np.random.default_rng(0).choice(["good", "bad"], n_rows)
    texts = [f"review {n} is {word}" for n, word in enumerate(words)]
    pl.DataFrame({"id": [f"{n:04}" for n in range(n_rows)], "text": texts}).write_csv("rows.csv")
    return ["yes" if word == "good" else "no" for word in words]


def verdict(request):
    return "yes" if request.prompt.endswith("good") else "no"


def command(url, *more, prompt="Happy? {text}", labels=("--labels", "yes", "no")):
    promise = () if "--positive" in more else ("--agreement", "0.9")
    return [
        *("label", "rows.csv", "-o", "out.csv", "--prompt", prompt, *labels, *promise),
        *("--reference-url", url, "--reference-model", "large", *more),
    ]


def output():
    return pl.read_csv("out.csv", infer_schema=False)


def test_it_labels_in_order_saves_a_router_and_pays_nothing_the_second_time(capsys, monkeypatch):
    monkeypatch.setenv("GATEWISE_REFERENCE_KEY", "sk-secret")
    truth, more = write_rows(600), ("--id", "id", "--json", *PRICE)
    more += ("--save", "model.gw", "--calibration-size", "60")
    with serving(verdict) as (url, requests):
        assert main(command(url, *more)) == 0
        facts, first = json.loads(capsys.readouterr().out), output()
        assert main(command(url, *more)) == 0
    assert facts["calls"] == len(requests) == facts["labelled_by"]["reference"] < 250
    assert facts["dollars"] == pytest.approx(len(requests) * DOLLARS_A_CALL)
    assert first["id"].to_list() == [f"{n:04}" for n in range(600)]
    assert (first["label"] == pl.Series(truth)).mean() >= 0.9
    assert output().equals(first)
    assert {request.authorization for request in requests} == {"Bearer sk-secret"}
    assert b"sk-secret" not in Path("rows.csv.journal").read_bytes()
    assert main(["predict", "model.gw", "rows.csv", "-o", "new.csv"]) == 0
    assert pl.read_csv("new.csv")["routed"].mean() > 0.5


def test_another_prompt_does_not_reuse_the_replies():
    write_rows(4)
    with serving(verdict) as (url, requests):
        main(command(url))
        main(command(url, prompt="Sad? {text}"))
    assert len(requests) == 8


def test_cells_stay_text_and_copies_are_asked_once():
    cells = ["{id} {0.__class__}", "=1+1", "007", "007", "NA"]
    pl.DataFrame({"text": cells, "id": cells}).write_csv("rows.csv")
    with serving(lambda _: "yes") as (url, requests):
        assert main(command(url, "--id", "id", prompt="{{{text}}}")) == 0
    assert sorted(r.prompt for r in requests) == sorted(f"{{{cell}}}" for cell in set(cells))
    assert output()["id"].to_list() == [cells[0], "'=1+1", *cells[2:]]


def test_a_cheap_endpoint_gives_free_form_answers(capsys):
    def answer(request):
        number = int(request.prompt.split()[2])
        if request.body["model"] == "large":
            return f"number {number}"
        assert request.body["logprobs"]
        return Said("no idea", -3.0) if number % 5 == 0 else Said(f"number {number}", -0.1)

    write_rows(300)
    with serving(answer) as (url, requests):
        assert main(command(url, "--cheap-url", url, "--cheap-model", "small", labels=())) == 0
    calls = Counter(request.body["model"] for request in requests)
    assert calls["small"] == 300
    assert calls["large"] < 150
    assert (output()["label"] == "no idea").sum() <= 30
    assert "300 calls to the cheap model" in capsys.readouterr().out


def test_a_filter_starts_from_columns_of_cheap_answers():
    truth = write_rows(400)
    cheap = pl.Series(truth).str.to_uppercase()
    pl.read_csv("rows.csv").with_columns(guess=cheap, sure=0.9).write_csv("rows.csv")
    more = ("--positive", "Yes", "--recall", "0.8", "--precision", "0.8")
    more += ("--cheap-answers", "guess", "--cheap-confidence", "sure")
    with serving(verdict) as (url, requests):
        assert main(command(url, *more)) == 0
    assert output()["label"].to_list() == truth
    assert (output()["labelled_by"] == "cheap").sum() == 400 - len(requests) > 200


def test_an_unreadable_reply_is_asked_again_and_then_reported(capsys):
    def answer(request):
        is_second = len(request.body["messages"]) > 2
        return [
            "Yes.",
            "no" if is_second else "Hard to say",
            "yes or no",
            Said("yes", finish_reason="length"),
            Said("Too long", status=400),
        ][int(request.prompt.split()[2]) if "review" in request.prompt else 0]

    write_rows(5)
    with serving(answer) as (url, requests):
        assert main(command(url)) == main(command(url)) == 0
    assert output()["label"].to_list() == ["yes", "no", None, None, None]
    replies = output()["unreadable_reply"].to_list()
    assert replies == [None, None, "yes or no", "yes", "status 400: Too long"]
    assert len(requests) == 1 + 2 + 2 + 2 + 2
    assert "On 3 of them it was unreadable" in capsys.readouterr().out


def test_a_prompt_that_the_model_does_not_follow_stops_the_job_early(capsys):
    write_rows(300)
    with serving(lambda _: Said("Let me think", finish_reason="length")) as (url, requests):
        assert main(command(url, "--max-tokens", "3")) == 2
    assert len(requests) <= 2 * (20 + 8)
    assert "Let me think" in capsys.readouterr().err
    with serving(verdict) as (url, _):
        assert main(command(url)) == 0
    assert output()["label"].null_count() == 0


@pytest.mark.parametrize("status", [400, 401, 503])
def test_an_endpoint_that_fails_midway_loses_nothing(status, capsys, monkeypatch):
    monkeypatch.setenv("GATEWISE_REFERENCE_KEY", "sk-secret")
    truth, answered, n_answers = write_rows(60), [], 7

    def answer(request):
        if len(answered) >= n_answers:
            return Said("No credit for sk-secret", status=status)
        answered.append(request.prompt)
        return verdict(request)

    with serving(answer) as (url, _):
        assert main(command(url, "--retries", "1")) == 2
        assert "No credit for [key]" in capsys.readouterr().err
        n_answers = 999
        assert main(command(url)) == 0
    assert len(answered) == len(set(answered))
    assert output()["label"].null_count() == 0
    assert (output()["label"] == pl.Series(truth)).mean() >= 0.9


def test_all_calls_wait_as_a_rate_limit_asks_and_keep_their_pace():
    times = []

    def answer(request):
        times.append(time.monotonic())
        if len(times) > 2:
            return verdict(request)
        return Said("Busy", status=500) if times[1:] else Said("Slow", status=429, retry_after=0.5)

    truth = write_rows(4)
    with serving(answer) as (url, _):
        assert main(command(url, "--requests-per-minute", "300")) == 0
    assert output()["label"].to_list() == truth
    assert times[1] - times[0] >= 0.5
    assert times[-1] - times[0] >= 0.5 + 4 * 0.2


def test_calls_run_concurrently():
    together = threading.Barrier(4, timeout=20)

    def answer(request):
        together.wait()
        return verdict(request)

    truth = write_rows(4)
    with serving(answer) as (url, _):
        assert main(command(url, "--concurrency", "4", "--retries", "0")) == 0
    assert output()["label"].to_list() == truth


@pytest.mark.parametrize("with_cheap", [False, True])
def test_a_budget_is_never_exceeded_and_a_larger_one_goes_on(with_cheap, capsys):
    write_rows(150)
    with serving(lambda request: Said(verdict(request), -0.1)) as (url, requests):
        more = ("--json", "--max-tokens", "2", *PRICE)
        if with_cheap:
            more += ("--cheap-url", url, "--cheap-model", "small", "--cheap-price", "10", "50")
        assert main(command(url, *more, "--budget", "0.03")) == 3
        facts, n_first = json.loads(capsys.readouterr().out), len(requests)
        assert 0.025 < n_first * DOLLARS_A_CALL <= 0.03
        assert not facts["certified"]
        assert len(output()) == 150
        assert main(command(url, *more, "--budget", "0.03")) == 3
        assert main(command(url, *more, "--max-calls", "30")) == 3
        assert sum(request.body["model"] == "large" for request in requests) == 30
        assert main(command(url, *more, "--budget", "1")) == 0
    assert len({(r.body["model"], r.prompt) for r in requests}) == len(requests)


def test_a_killed_job_repeats_only_the_calls_in_flight():
    def answer(request):
        if len(requests) == 60 and job is not None:
            job.kill()
        return verdict(request)

    write_rows(600)
    job = None
    with serving(answer) as (url, requests):
        assert main(command(url, "--journal", "whole.journal")) == 0
        expected, whole = output(), {request.prompt for request in requests}
        requests.clear()
        job = subprocess.Popen([sys.executable, "-m", "gatewise", *command(url)])
        assert job.wait() != 0
        assert main(command(url)) == 0
    assert output().equals(expected)
    assert {request.prompt for request in requests} == whole
    assert len(requests) <= len(whole) + 8


@pytest.mark.parametrize(
    ("more", "changes", "message"),
    [
        ((), {"prompt": "Happy?"}, "names no column"),
        ((), {"prompt": '{text} as {"a": 1}'}, "{{ and }}"),
        ((), {"prompt": "{txet}"}, "no column 'txet'"),
        ((), {"prompt": "{text} {notes}"}, "'notes' of the --prompt is empty"),
        ((), {"labels": ()}, "Name the allowed --labels"),
        ((), {"labels": ("--labels", "yes,no")}, "two or more"),
        (("--positive", "maybe", "--recall", "0.9"), {}, "--positive must be among"),
        (("--budget", "1"), {}, "--budget needs --reference-price"),
        (("--journal", "rows.csv"), {}, "also an input"),
        (("--journal", "out.csv"), {}, "different files"),
        (("--save", "model.gw"), {}, "--calibration-size must be under"),
        (("--cheap-model", "small"), {}, "--cheap-url"),
        (("--cheap-answers", "id"), {}, "none of the --labels"),
        (("--concurrency", "0"), {}, "--concurrency must be"),
    ],
)
def test_bad_input_is_refused_before_any_call(more, changes, message, capsys):
    write_rows(30)
    pl.read_csv("rows.csv").with_columns(notes=None).write_csv("rows.csv")
    with serving(verdict) as (url, requests):
        assert main(command(url, *more, **changes)) == 2
    assert message in capsys.readouterr().err
    assert not requests


@pytest.mark.parametrize(
    ("reply", "label"),
    [("<think>5?</think>etc.", "etc."), ("5.0", "5"), (".5", None), ("", None)],
)
def test_a_reply_is_never_guessed(reply, label):
    assert AllowedLabels(["5", "etc."]).read(reply) == label
