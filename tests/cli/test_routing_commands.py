import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gatewise as gw


def houses(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    size, town = rng.uniform(20, 200, n_rows).round(1), rng.choice(["NA", "None", "Köln"], n_rows)
    theirs = 10 * size + 300 * (town == "NA") + 400 * np.sin(90 * size) * (size > 150)
    price = theirs + rng.normal(0, 30, n_rows)
    ids = [f"{n:05}" for n in range(n_rows)]
    cells = {
        "id": ids,
        "size": size,
        "town": town,
        "theirs": theirs.round(2),
        "price": price.round(),
    }
    return pl.DataFrame(cells)


def log(n_rows):
    rng = np.random.default_rng(0)
    hard = rng.random(n_rows) < 0.3
    return pl.DataFrame(
        {
            "prompt": [f"please {'prove' if h else 'list'} item {n}" for n, h in enumerate(hard)],
            "ok_small": rng.random(n_rows) > np.where(hard, 0.8, 0.03),
            "ok_medium": rng.random(n_rows) > np.where(hard, 0.05, 0.02),
            "ok_large": np.ones(n_rows, bool),
            "sure_small": rng.random(n_rows),
        }
    )


def test_fit_then_predict_equals_the_library(run):
    houses(150).write_csv("train.csv")
    houses(50, seed=1).drop("price").write_csv("new.csv")
    printed = run(
        "fit train.csv --target price --ignore theirs --tolerance 300 --alpha 0.3 -o m.gw"
    )
    assert "With 90% confidence, at most 30% of routed rows" in printed
    assert "µs a row, gate included" in printed
    run("predict m.gw new.csv -o out.csv")
    written, expected = pl.read_csv("out.csv"), gw.load("m.gw").decide(houses(50, seed=1))
    assert written.columns == ["prediction", "routed", "score"]
    np.testing.assert_allclose(written.to_numpy().T, expected)
    assert json.loads(run("inspect m.gw --json"))["features"] == {
        "size": "number",
        "town": "category",
    }


@pytest.mark.parametrize("target", ["--target price", ""])
def test_with_the_users_own_predictions_the_rows_to_send_stay_empty(run, target):
    houses(1500).write_csv("train.csv")
    options = f"{target} --features size town --reference theirs --tolerance 60"
    summary = json.loads(run(f"fit train.csv {options} -o m.gw --json"))
    assert 0.5 < summary["routed_share"] < 0.95
    assert summary["speedup"] is None
    run("predict m.gw train.csv --id id -o out.parquet")
    written = pl.read_parquet("out.parquet")
    assert written["id"].to_list() == houses(1500)["id"].to_list()
    assert (written["prediction"].is_null() == ~written["routed"]).all()


def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_certificate(run, tmp_path):
    table = houses(400)
    table.write_csv("clean.csv")
    text = table.rename(str.upper).write_csv(separator=";", line_terminator="\r\n")
    text = text.replace(".", ",")
    (tmp_path / "saved.csv").write_bytes(f"Häuser 2026\r\n\r\n{text}".encode("cp1252"))
    options = "--target price --reference theirs --tolerance 60 -o m.gw --json"
    clean, saved = (json.loads(run(f"fit {name} {options}")) for name in ("clean.csv", "saved.csv"))
    assert (saved["threshold"], saved["n_routed"]) == (clean["threshold"], clean["n_routed"])


def test_labels_come_back_as_they_were_typed(run):
    answer = pl.when(pl.col("size") > 99).then(pl.lit("Yes")).otherwise(pl.lit("No"))
    houses(400).select("size", "town", big=answer).write_csv("train.csv")
    run("fit train.csv --reference big --certify-by town --alpha 0.2 -o m.gw")
    run("predict m.gw train.csv -o out.csv")
    assert set(pl.read_csv("out.csv")["prediction"].drop_nulls()) == {"Yes", "No"}
    assert set(json.loads(run("inspect m.gw --json"))["groups"]) == {"NA", "None", "Köln"}


@pytest.mark.parametrize(("cascade", "paid_if_escalated"), [("", 10), ("--confidence sure_{}", 11)])
def test_a_log_gives_a_router_and_the_money_saved(run, cascade, paid_if_escalated):
    log(1500).write_ndjson("log.jsonl")
    options = f"--prompt prompt --models small large --quality ok_{{}} --prices 1 10 {cascade}"
    summary = json.loads(run(f"fit log.jsonl {options} -o m.gw --json"))
    share = summary["routed_share"]
    assert 0.6 < share < 0.85
    assert summary["routed_cost"] == pytest.approx(share + paid_if_escalated * (1 - share))
    run("predict m.gw log.jsonl -o out.csv")
    assert pl.read_csv("out.csv").columns == ["routed", "score"]


def test_a_log_of_three_models_gives_a_ladder(run):
    log(1500).write_parquet("log.parquet")
    options = "--prompt prompt --models small medium large --quality ok_{} --prices 1 10 100"
    assert "Ladder: small or medium → large" in run(f"fit log.parquet {options} -o m.gw")
    run("predict m.gw log.parquet -o out.csv")
    assert set(pl.read_csv("out.csv")["model"]) >= {"small", "medium"}


def test_certify_equals_the_library(run):
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {"score": np.linspace(0, 1, 800), "safe": rng.random(800) < np.linspace(0.6, 1.1, 800)}
    )
    table.write_csv("scores.csv")
    expected = gw.certify(table["score"], table["safe"], alpha=0.05)
    assert (
        json.loads(run("certify scores.csv --alpha 0.05 --json -o c.gw"))["threshold"]
        == expected.threshold
    )
    assert run("inspect c.gw") == f"Certificate\n{expected}\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit nothing.csv --target price -o out.gw", "no file nothing.csv"),
        ("fit t.csv --target prize --tolerance 1 -o out.gw", "Did you mean 'price'"),
        ("fit t.csv --target price --alpha 0.1 -o out.gw", "tolerance"),
        ("fit t.csv --target price --tolerance 1 --alpha 90 -o out.gw", "--alpha must be between"),
        ("fit t.csv --target price --tolerance many -o out.gw", "many"),
        ("fit t.csv --target town --tolerance 1 -o out.gw", "allows every mistake"),
        ("fit t.csv --target gap --tolerance 1 -o out.gw", "'gap' is empty in 1 of 40 rows"),
        ("fit t.csv --target price --tolerance 1 -o t.csv", "it is also an input"),
        ("fit t.csv --target price --tolerance 1 -o no/out.gw", "folder no does not exist"),
        ("fit t.csv --target price --models a b -o out.gw", "do not mix"),
        ("fit t.csv --target price --tolerance 1 --calibration t.csv -o out.gw", "was trained on"),
        ("certify t.csv --score size --safe price", "price"),
        ("predict t.csv t.csv -o out.csv", "not a .gw file"),
        ("inspect nothing.gw", "no file nothing.gw"),
        ("fly", "fly"),
    ],
)
def test_bad_input_gets_one_error_and_writes_nothing(run, tmp_path, line, cause):
    houses(40).drop("id").with_columns(gap=pl.Series([None, *range(39)])).write_csv("t.csv")
    before = (tmp_path / "t.csv").read_bytes()
    message = run(line, status=2)
    assert cause in message
    assert message.count("error:") == 1
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("t.csv", before)]


def test_a_bad_cell_late_in_the_file_leaves_the_old_output(run, tmp_path):
    houses(300).write_csv("train.csv")
    run("fit train.csv --reference theirs --features size --tolerance 60 -o m.gw")
    (tmp_path / "new.csv").write_text("size\n" + "50\n" * 900_000 + "large\n")
    (tmp_path / "out.csv").write_text("old")
    assert "'large'" in run("predict m.gw new.csv -o out.csv", status=2)
    assert (tmp_path / "out.csv").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 4


def test_importing_and_help_load_no_heavy_library():
    script = (
        "import sys, gatewise.cli; gatewise.cli.main(['--help']); "
        "sys.exit(len({'torch', 'sklearn', 'numba', 'matplotlib', 'polars'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_truth_values_stay_truth_values_beside_another_spelling(run):
    big = pl.col("size") > 99
    houses(400).select("size", big=big, theirs=big.cast(int)).write_csv("train.csv")
    run("fit train.csv --target big --reference theirs -o m.gw")
    assert [type(label) for label in gw.load("m.gw").classes_.tolist()] == [bool, bool]


def test_an_id_that_is_a_feature_stays_as_typed(run):
    houses(300).with_columns(pl.col("size").round().cast(int)).write_csv("train.csv")
    run("fit train.csv --reference theirs --features size --tolerance 60 -o m.gw")
    run("predict m.gw train.csv --id id size -o out.csv")
    written, given = (pl.read_csv(name, infer_schema=False) for name in ("out.csv", "train.csv"))
    assert written["id", "size"].equals(given["id", "size"])


def test_a_router_fitted_on_a_series_reads_that_column(run):
    log(600).write_csv("log.csv")
    gw.save(gw.Router().fit(log(600)["prompt"], log(600)["ok_small"]), "m.gw")
    assert "Wrote 600 rows" in run("predict m.gw log.csv -o out.csv")


@pytest.mark.parametrize("groups", [[1, 2], [True, False]])
def test_groups_from_a_file_match_their_values_in_python(run, groups):
    table = pd.DataFrame({"score": 1.0, "safe": True, "site": groups * 50})
    table.to_csv("scores.csv", index=False)
    run("certify scores.csv --certify-by site -o c.gw")
    assert gw.load("c.gw").route(table["score"], table["site"]).all()


def test_fit_and_the_report_show_what_one_would_do_without_a_router(run):
    rows = log(3000).with_columns(task=pl.col("prompt").str.extract("(prove|list)"), ok_tiny=False)
    rows[:2000].write_csv("log.csv")
    rows[2000:].write_csv("test.csv")
    rows[2000:].drop("ok_tiny").write_csv("fewer.csv")
    line = "fit log.csv --prompt prompt --models tiny small medium large --quality ok_{} -o m.gw"
    assert "needs --cost or --prices" in run(f"{line.replace('tiny small ', '')} --versus task", 2)
    printed = json.loads(run(f"{line} --prices 1 2 9 90 --versus task --json"))
    ours, by_task = (printed["alternatives"][n] for n in ("this router", "by the column"))
    assert printed["features"] == ["prompt"]
    assert by_task["quality"] == pytest.approx(ours["quality"], abs=0.03)
    assert printed["alternatives"]["best random mix"]["quality"] < ours["quality"] - 0.03
    for name in ("test", "fewer"):
        run(f"report m.gw {name}.csv --versus task -o r.html")
        page = Path("r.html").read_text()
        assert ("by the column" in page, "tiny alone" in page) == (True, name == "test")
