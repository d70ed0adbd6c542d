"""Labelling a million short texts, and a job that is killed again and again."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import gatewise as gw
from benchmarks import datasets
from benchmarks.harness import print_table, resume, run_command
from benchmarks.stand_in import Request, serving

CONCURRENCY, N_KILLS = 8, 10


def many_texts(data: Path, n_rows: int) -> pl.DataFrame:
    """Make different texts of banking77's: each loses a word, and gains two random ones."""
    table, rng = datasets.read(data, "banking77"), np.random.default_rng(0)
    questions = [text.split() for text in table["text"]]
    vocabulary = sorted({word for words in questions for word in words})
    sources = rng.integers(len(questions), size=n_rows)
    texts = []
    for source, draws in zip(sources, rng.integers(2**30, size=(n_rows, 3)).tolist(), strict=True):
        words, lost = questions[source], draws[0] % len(questions[source])
        gained = [vocabulary[draw % len(vocabulary)] for draw in draws[1:]]
        texts.append(" ".join([*words[:lost], *words[lost + 1 :], *gained]))
    return pl.DataFrame({"text": texts, "category": table["category"][sources]})


def arguments(table: pl.DataFrame, folder: Path, url: str, output: str) -> list[str]:
    """Return the command for the table, which is in the folder as rows.parquet."""
    return [
        *("label", str(folder / "rows.parquet"), "-o", str(folder / f"{output}.csv")),
        *("--journal", str(folder / f"{output}.journal"), "--prompt", "{text}"),
        *("--labels", *table["category"].unique().sort(), "--agreement", "0.95"),
        *("--reference-url", url, "--reference-model", "stand-in"),
        *("--concurrency", str(CONCURRENCY)),
    ]


def large_file(data: Path, n_rows: int) -> dict[str, float]:
    table = many_texts(data, n_rows)
    answer = dict(table.iter_rows())
    with tempfile.TemporaryDirectory() as name, serving(lambda r: answer[r.prompt]) as (url, seen):
        folder = Path(name)
        table.select("text").write_parquet(folder / "rows.parquet")
        seconds, peak = run_command(*arguments(table, folder, url, "out"))
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        labels = pl.read_csv(folder / "out.csv")["label"]
    agreement = (labels == table["text"].replace_strict(answer)).mean()
    return _figures(len(seen), agreement, seconds, used.ru_utime + used.ru_stime, peak)


def noisy_file(data: Path, n_rows: int) -> dict[str, float]:
    """The most work: a tenth of the labels are random, so learning goes on to its limit.

    It calls `gw.label` with a function, since a stand-in would take long over so many requests.
    """
    table, rng = many_texts(data, n_rows), np.random.default_rng(1)
    texts, truth = table["text"].to_list(), table["category"].rank("dense").to_numpy()
    truth = np.where(rng.random(n_rows) < 0.1, rng.permutation(truth), truth)
    answer = dict(zip(texts, truth.tolist(), strict=True))

    def reference(some: list[str]) -> list[int]:
        return [answer[text] for text in some]

    start, cpu_start = time.perf_counter(), time.process_time()
    result = gw.label(texts, reference, agreement=0.95)
    seconds = time.perf_counter() - start, time.process_time() - cpu_start
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return _figures(result.calls, np.mean(result.labels == reference(texts)), *seconds, peak)


def _figures(calls: int, agreement: float, seconds: float, cpu: float, peak: int) -> dict:
    return {
        "Calls": calls,
        "Agreement, %": round(100 * agreement, 1),
        "Seconds": round(seconds),
        "CPU seconds": round(cpu),
        "Peak GB": round(peak / 1e9, 2),
    }


def killed(data: Path) -> dict[str, object]:
    """Run a job to its end, and then another that gets SIGKILL at random calls."""
    table = datasets.read(data, "banking77")
    answer, kill_at = dict(table.select("text", "category").iter_rows()), []

    def reply(request: Request) -> str:
        time.sleep(0.005)
        if kill_at and len(seen) >= kill_at[-1]:
            job.kill()
        return answer[request.prompt]

    with tempfile.TemporaryDirectory() as name, serving(reply) as (url, seen):
        folder = Path(name)
        table.select("text").write_parquet(folder / "rows.parquet")
        run_command(*arguments(table, folder, url, "whole"))
        whole = {request.prompt for request in seen}
        seen.clear()
        moments = np.sort(np.random.default_rng(0).choice(len(whole) - 100, N_KILLS, replace=False))
        line, n_killed = (
            [sys.executable, "-m", "gatewise", *arguments(table, folder, url, "cut")],
            0,
        )
        for moment in [*moments, np.inf]:
            job = subprocess.Popen(line, stdout=subprocess.DEVNULL)
            kill_at.append(moment)
            n_killed += job.wait() < 0
            kill_at.clear()
        asked = Counter(request.prompt for request in seen)
        same = (folder / "whole.csv").read_bytes() == (folder / "cut.csv").read_bytes()
    return {
        "Kills": n_killed,
        "Calls unbroken": len(whole),
        "Calls repeated": asked.total() - len(asked),
        "Most in flight": n_killed * CONCURRENCY,
        "Same rows asked": set(asked) == whole,
        "Same output": same,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    for case, measure in (
        (f"large-{options.rows}", partial(large_file, options.data, options.rows)),
        (f"noisy-{options.rows}", partial(noisy_file, options.data, options.rows)),
        ("killed", partial(killed, options.data)),
    ):
        figures = resume("label_scale", case, measure)
        print_table(["Case", *figures], [[case, *figures.values()]])


if __name__ == "__main__":
    main()
