"""Every example in the README, the docs and `examples/` runs, and the references are complete."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
import pytest

import gatewise as gw
from gatewise.cli import app, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# These are only parsed; tests/serve, tests/gateway and tests/labelling run them.
NEEDS_A_SERVER = ("serve", "recalibrate", "backup", "gateway", "savings", "pairs", "purge", "label")


def write_tables():
    """Write the files that the pages take for granted."""
    rng = np.random.default_rng(0)
    size = rng.uniform(20, 200, 900)
    houses = pl.DataFrame({"size": size, "town": rng.choice(["Oslo", "Bergen"], 900)})
    houses = houses.with_columns(theirs=10 * size, price=10 * size + rng.normal(0, 50, 900))
    houses = houses.with_row_index("id")
    Path("parts").mkdir()
    houses[:200].write_csv("train.csv")
    houses[200:].write_parquet("parts/part-0.parquet")
    pl.DataFrame({"score": size, "safe": size > 40}).write_csv("scores.csv")
    for name in ("held", "new", "test", "log", "next"):
        proba = rng.dirichlet([0.5] * 3, 700)
        classes = pl.DataFrame(proba, ["p_a", "p_b", "p_c"], orient="row")
        classes = classes.with_columns(
            label=np.array([*"abc"])[rng.multinomial(1, proba).argmax(1)]
        )
        table = houses[200:].hstack(classes)
        if name == "held":  # or a report would know the other tables as calibration rows
            table = table.with_columns(pl.col("price") + proba[:, 0])
        table.write_csv(f"{name}.csv")
    rows = houses[200:].select("size").to_pandas()
    lightgbm.LGBMRegressor(verbose=-1, n_jobs=1).fit(rows, 10 * rows["size"]).booster_.save_model(
        "booster.txt"
    )
    assert main(["sets", "held.csv", "--save", "sets.gw"]) == 0


def run_commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        program, *arguments = shlex.split(line, comments=True) or [""]
        if program != "gatewise":
            continue
        if arguments[0] in NEEDS_A_SERVER:
            assert app.parse_args(arguments, exit_on_error=False)
        else:
            assert main(arguments) == 0, line


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tables()
    names = {}
    for language, block in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
        else:
            run_commands(block)


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_an_example_runs_and_prints(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


def test_the_references_list_every_name_and_flag():
    api, flags = (ROOT / "docs/api.md").read_text(), re.compile(r"--[a-z-]+")
    assert [name for name in gw.__all__ if not re.search(rf"`{name}\b", api)] == []
    assert set(flags.findall(app.generate_docs())) == set(
        flags.findall((ROOT / "docs/cli.md").read_text())
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_public_modules_need_no_earlier_import():
    script = "import gatewise as gw; gw.errors.InputError, gw.metrics.coverage, gw.plots.roc"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
