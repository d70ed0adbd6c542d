"""Intervals through `gatewise sets` and `gatewise report`."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import gatewise as gw


@pytest.fixture
def tables(run):
    rng, made = np.random.default_rng(0), []
    for name in ("cal", "new"):
        x = rng.uniform(1, 10, 400)
        columns = {"prediction": x, "lower": x / 2, "upper": 2 * x, "scale": x / 5}
        columns |= {"label": rng.normal(x, x / 5), "town": rng.choice(["NA", "<b>Oslo"], 400)}
        made.append(pl.DataFrame({"id": [f"{i:04}" for i in range(400)], **columns, "w": x}))
        made[-1].write_csv(f"{name}.csv")
    return made


def written():
    return pl.read_parquet("out.parquet")["lower", "upper"].to_numpy()


def test_calibrating_and_applying_equals_the_library(run, tables):
    options = "--lower lower --upper upper --scale scale --by town --weight w --alpha 0.2"
    summary = json.loads(run(f"sets cal.csv new.csv -o out.parquet {options} --json"))
    held, new = (
        {"prediction": t["lower", "upper"], "scale": t["scale"], "by": t["town"], "weights": t["w"]}
        for t in tables
    )
    expected = gw.ConformalIntervals(0.2).fit(y=tables[0]["label"], **held).predict(**new)
    np.testing.assert_array_equal(written(), expected)
    assert pl.read_parquet("out.parquet")["id"].equals(tables[1]["id"])
    assert summary["coverage"] == gw.metrics.interval_coverage(expected, tables[1]["label"])
    assert summary["width"] == pytest.approx(gw.metrics.interval_width(expected))


def test_a_saved_stream_goes_on_and_a_missing_prediction_has_no_ends(run, tables):
    held, log = tables
    log[310, "prediction"], log[20, "label"] = None, None
    log[:300].write_csv("first.csv"), log[300:].write_csv("second.csv")
    run("sets cal.csv first.csv --prediction prediction --online --delay 5 --save stream.gw")
    assert "Infinite intervals: 1\n" in run("sets stream.gw second.csv --delay 5 -o out.parquet")
    stream = gw.OnlineIntervals().fit(held["prediction"], held["label"])
    expected = stream.replay(log["prediction"], log["label"], 5)[300:]
    np.testing.assert_array_equal(written(), np.where(np.isinf(expected), np.nan, expected))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cal.csv new.csv --lower lower", "both --lower and --upper"),
        ("cal.csv new.csv --prediction label", "cannot be both"),
        ("cal.csv new.csv --prediction prediction --method aps", "--method is for sets"),
        ("cal.csv new.csv --prediction prediction --budget 0.1", "review are for sets"),
        ("cal.csv new.csv --prediction prediction --delay 3", "--delay needs"),
        ("cal.csv bad.csv --prediction prediction --scale scale", "row 3 of the data has 0 in"),
        ("bad.csv new.csv --prediction prediction", "row 5 of the data has no value"),
        ("saved.gw new.csv --scale scale", "--scale does not go with intervals from absolute"),
        ("saved.gw new.csv --by town", "--by if, and only if"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(run, tables, line, message):
    tables[1][2, "scale"], tables[1][4, "label"] = 0, None
    tables[1].write_csv("bad.csv")
    run("sets cal.csv --prediction prediction --save saved.gw")
    assert message in " ".join(run(f"sets {line} -o out.csv", 2).split())
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("online", ["", "--online"])
def test_the_report_measures_fresh_rows_and_refuses_calibration_rows(run, tables, online):
    run(f"sets cal.csv --prediction prediction --scale scale --by town {online} --save saved.gw")
    coverage = json.loads(run("sets saved.gw new.csv --by town --json"))["coverage"]
    said = run("report saved.gw new.csv --by town -o page.html")
    assert f"{round(400 * coverage)} of 400 intervals hold" in said
    assert "fall short" not in said
    assert "&lt;b&gt;Oslo" in Path("page.html").read_text(encoding="utf-8")
    assert "calibrated on" in run("report saved.gw cal.csv --by town -o page.html", 2)


def test_the_report_sees_a_drift(run, tables):
    run("sets cal.csv --prediction prediction --save saved.gw")
    tables[1].with_columns(pl.col("label") + 2).write_csv("drifted.csv")
    assert "fall short" in run("report saved.gw drifted.csv -o page.html")
