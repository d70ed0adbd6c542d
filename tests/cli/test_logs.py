"""`fit` and `report` on logs with gaps, and with a row for each call."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import gatewise as gw


def requests(first, count=900):
    rng = np.random.default_rng(first)
    hard = rng.random(count) < 0.3
    return pl.DataFrame(
        {
            "q": [f"Please {'prove' if h else 'list'} item {n}" for n, h in enumerate(hard, first)],
            "small": ~hard,
            "medium": rng.random(count) > 0.1,
            "large": rng.random(count) > 0.01,
            "kind": np.where(hard, "proof", "list"),
        }
    )


def write_calls(name, first):
    calls = requests(first).unpivot(index=["q", "kind"], variable_name="llm", value_name="ok")
    calls = calls.with_columns(
        id=pl.col("llm") + pl.col("q"),
        usage=pl.struct(read=pl.lit(1000), written=pl.lit(100), sure=pl.col("ok").cast(pl.Float64)),
    )[1:]
    Path(name).mkdir()
    calls.drop("ok").write_ndjson(f"{name}/calls.jsonl")
    return calls.select("id", "ok")


@pytest.mark.parametrize(
    "flags",
    [
        "--models small large --token-prices small=1/2 large=10/20",
        "--models small large --prices 1 10 --confidence usage.sure --features kind",
        "--models small medium large --token-prices small=1/2 medium=3/6 large=10/20",
    ],
)
def test_report_reads_a_log_of_calls_as_fit_did(flags, run):
    pl.concat([write_calls("old", 0), write_calls("new", 1000)]).write_csv("scores.csv")
    fit = f"fit old --format calls --prompt q --quality ok --scores scores.csv {flags} -o m.gw"
    fit += " --fields model=llm input_tokens=usage.read output_tokens=usage.written"
    printed = run(fit)
    assert "Paired 899 requests from 2,699 calls." in printed
    assert "Left out 1 request with no call to small." in printed
    result = json.loads(run(f"{fit} --json"))
    assert result["log"]["requests_left_out"] == {"with no call to small": 1}
    assert result["reference_cost"] == pytest.approx(10 if "--prices" in flags else 0.012)
    assert result["routed_cost"] < 0.7 * result["reference_cost"]

    assert "Paired 899 requests" in run("report m.gw new -o r.html")
    assert "Paired 899 requests" in Path("r.html").read_text()
    assert "was trained on" in run("report m.gw old -o r.html", status=2)
    assert (
        json.loads(run(f"{fit} --calibration new --json"))["calibration_log"]["n_requests"] == 899
    )


def test_what_python_reads_fits_a_ladder_that_report_can_test(run):
    pl.concat([write_calls("old", 0), write_calls("new", 1000)]).write_csv("scores.csv")
    models = ["small", "medium", "large"]
    options = {"prompt": "q", "quality": "ok", "scores": "scores.csv", "cost": "usage.read"}
    log = gw.read_log("old", models, format="calls", fields={"model": "llm"}, **options)
    gw.save(gw.Ladder(models).fit(log.X, log.quality, log.cost), "m.gw")
    flags = "--format calls --fields model=llm --quality ok --scores scores.csv"
    assert "Paired 899 requests" in run(f"report m.gw new {flags} -o r.html")


def test_messages_in_parquet_are_fitted_and_predicted_on(run):
    turn = pl.struct(role=pl.lit("user"), content="q")
    requests(0).with_columns(messages=pl.concat_list(turn)).write_parquet("log.parquet")
    run("fit log.parquet --prompt messages --models small large -o m.gw")
    run("predict m.gw log.parquet -o routes.csv")
    assert (pl.read_csv("routes.csv")["routed"] == requests(0)["small"]).mean() > 0.9


def with_gaps(rows, column):
    return rows.with_columns(pl.when(pl.int_range(pl.len()) >= 8).then(column).alias(column))


@pytest.mark.parametrize(
    ("column", "outcomes", "filled"),
    [
        ("small", "--models small large", False),
        ("large", "--models small large", True),
        ("small", "--safe small", False),
    ],
)
def test_empty_scores_count_against_the_cheap_model(column, outcomes, filled, run):
    rows = with_gaps(requests(0), column)
    rows.write_csv("gaps.csv")
    rows.fill_null(filled).write_csv("filled.csv")
    flags = f"--prompt q {outcomes} -o m.gw"
    printed = run(f"fit gaps.csv {flags}")
    assert f"{column}: 8 of 900 scores are empty" in printed
    assert "against the cheap model" in printed
    with_them, without = (
        json.loads(run(f"fit {n}.csv {flags} --json")) for n in ("gaps", "filled")
    )
    assert with_them["log"]["unscored"] == {column: 8}
    assert with_them["threshold"] == without["threshold"] is not None
    with_gaps(requests(1000), column).write_csv("new.csv")
    assert "8 of 900 scores are empty" in run("report m.gw new.csv -o r.html")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--models small large --labels kind --keep-recall 0.9", "no score on 8 of 900"),
        ("--models small large --scores s.csv", "need a --format"),
        ("--models small large --format calls --token-prices small=1", "MODEL=INPUT/OUTPUT"),
        ("--target kind --format calls", "do not mix"),
    ],
)
def test_bad_options_are_refused(flags, message, run):
    with_gaps(requests(0), "large").write_csv("log.csv")
    assert message in run(f"fit log.csv --prompt q {flags} -o m.gw", status=2)
