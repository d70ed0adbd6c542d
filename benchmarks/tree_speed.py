"""`gw.compile` beside LightGBM, lleaves, XGBoost and CatBoost, each on that library's model.

Set the number of threads for all with NUMBA_NUM_THREADS.
"""

import itertools
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import cyclopts
import numpy as np

import gatewise as gw
from benchmarks.harness import print_table
from benchmarks.tree_models import N_ROWS, TARGETS, Timer, lleaves_timer, load, trained
from gatewise.runtime.threads import THREADS

LIBRARIES = ("LightGBM", "XGBoost", "CatBoost")

Predict = Callable[[np.ndarray], np.ndarray]


def native(library: str, model: Any) -> tuple[Predict, Callable[[np.ndarray], np.ndarray]]:
    """Return the library's quickest call, and an untimed conversion to the array it likes best."""
    if library == "LightGBM":
        return partial(model.predict, num_threads=THREADS), np.asarray
    if library == "XGBoost":
        model.set_param("nthread", THREADS)
        return model.inplace_predict, partial(np.asarray, dtype=np.float32)
    predict = getattr(model, "predict_proba", model.predict)
    return partial(predict, thread_count=THREADS), partial(np.asfortranarray, dtype=np.float32)


def timer(predict: Predict, rows: np.ndarray, convert: Callable = np.asarray) -> Timer:
    """Every call gets other rows, so that the processor cannot learn one row's branches."""

    def seconds(size: int, calls: int) -> float:
        batches = [convert(rows[call * size % len(rows) :][:size]) for call in range(calls)]
        start = time.perf_counter()
        for batch in batches:
            predict(batch)
        return time.perf_counter() - start

    return seconds


def take_turns(timers: dict[str, Timer], size: int, rounds: int) -> dict[str, float]:
    """Return each rival's median seconds a call."""
    calls = min(max(10_000 // size, 1), 200)
    turns = [
        {name: run(size, calls) / calls for name, run in timers.items()} for _ in range(rounds)
    ]
    return {name: statistics.median(turn[name] for turn in turns) for name in timers}


def main(
    data: Path,
    *,
    lleaves: Path | None = None,
    tables: tuple[str, ...] = tuple(TARGETS),
    libraries: tuple[str, ...] = LIBRARIES,
    sizes: tuple[int, ...] = (N_ROWS, 1000, 16, 1),
    rounds: int = 3,
) -> None:
    """Print each rival's time as a multiple of gatewise's, on the same model.

    Parameters
    ----------
    lleaves
        A Python that has lleaves. Its first run compiles for minutes.
    """
    cases, ratios, compile = [], {}, gw.compile
    for name, library in itertools.product(tables, libraries):
        table = load(data, name)
        model, rows = trained(name, library, table), table.batch()
        theirs, convert = native(library, model)
        start = time.perf_counter()
        fast = compile(model)
        compiling = time.perf_counter() - start
        ours = fast.predict_proba if hasattr(model, "predict_proba") else fast.predict
        for size in (N_ROWS, N_ROWS, *sizes):  # loads the kernels
            ours(rows[:size])
        expected = theirs(convert(rows[:2000]))
        np.testing.assert_allclose(ours(rows[:2000]), expected, rtol=1e-4, atol=1e-6)

        timers = {"gatewise": timer(ours, rows), library: timer(theirs, rows, convert)}
        with ExitStack() as stack:
            if lleaves and library == "LightGBM":
                timers["lleaves"] = stack.enter_context(lleaves_timer(lleaves, name, model, rows))
            seconds = {size: take_turns(timers, size, rounds) for size in sizes}
        n_trees = len(fast.to_policy().reference.program.roots)
        for rival in list(timers)[1:]:
            cells = []
            for size, times in seconds.items():
                ratio = times[rival] / times["gatewise"]
                ratios.setdefault(rival, {}).setdefault(size, []).append(ratio)
                cells.append(f"{times['gatewise'] * 1e6:,.0f} µs, {ratio:.1f}×")
            cases.append([name, rival, f"{n_trees:,}", f"{compiling:.2f} s", *cells])

    columns = [f"{size:,} rows" for size in sizes]
    print(f"{THREADS} thread(s). Each cell: gatewise's time, and the rival's as a multiple.\n")
    print_table(["table", "rival", "trees", "gatewise compiles in", *columns], cases)
    summary = [
        [rival, *(f"{statistics.geometric_mean(r):.1f}× ({min(r):.1f}×)" for r in found.values())]
        for rival, found in ratios.items()
    ]
    print_table(["geometric mean (worst)", *columns], summary)


if __name__ == "__main__":
    cyclopts.run(main)
