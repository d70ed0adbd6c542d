"""The models that the tree benchmarks run. Each is trained once, and kept until this file changes.

lleaves needs an older llvmlite than Numba does, so it runs in a Python of its own:
`pip install lleaves llvmlite==0.43.0`.
"""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import catboost
import joblib
import lightgbm
import numpy as np
import polars as pl
import xgboost
from sklearn.ensemble import RandomForestClassifier

from benchmarks.datasets import read
from benchmarks.harness import RESULTS, source_key
from gatewise.runtime.threads import THREADS

# Each table's target. It holds classes if it is text.
TARGETS = {
    "adult": "income",
    "bank_marketing": "y",
    "elec2": "class",
    "california_housing": "median_house_value",
    "diamonds": "price",
    "letter": "letter",
}
MOST_ROUNDS, PATIENCE, LEARNING_RATE = 2000, 20, 0.1
N_ROWS = 100_000
FOLDER = RESULTS.parent / f"trees-{source_key(Path(__file__).parent, pattern='tree_models.py')}"

# Takes the rows in a batch and a number of batches, and returns the seconds that they took.
Timer = Callable[[int, int], float]

LLEAVES = """
import sys, time, lleaves, numpy as np
path, threads = sys.argv[1], int(sys.argv[2])
model, rows = lleaves.Model(path + ".txt"), np.load(path + ".npy")
model.compile(cache=path + ".o")
for line in sys.stdin:
    size, calls = map(int, line.split())
    batches = [rows[call * size % len(rows) :][:size] for call in range(calls)]
    start = time.perf_counter()
    for batch in batches:
        model.predict(batch, n_jobs=threads if size > 16 else 1)
    print(time.perf_counter() - start, flush=True)
"""


class Table(NamedTuple):
    """Shuffled rows: 55% train, 10% stop the training, 25% calibrate and 10% test."""

    X: np.ndarray
    y: np.ndarray
    categories: list[int]

    @property
    def classifies(self) -> bool:
        return self.y.dtype.kind == "i"

    def part(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        ends = {"train": (0, 55), "stop": (55, 65), "calibrate": (65, 90), "test": (90, 100)}
        rows = slice(*(end * len(self.y) // 100 for end in ends[name]))
        return self.X[rows], self.y[rows]

    def batch(self) -> np.ndarray:
        """Return rows to time, drawn from those that no model learnt from."""
        unseen = np.vstack([self.part("calibrate")[0], self.part("test")[0]])
        return unseen[np.random.default_rng(0).integers(len(unseen), size=N_ROWS)]


def load(data: Path, name: str) -> Table:
    """Read a table, with each category as a code."""
    table = read(data, name).sample(fraction=1, shuffle=True, seed=1)
    features = table.drop(TARGETS[name])
    categories = [j for j, dtype in enumerate(features.dtypes) if dtype == pl.String]
    coded = table.with_columns(pl.col(pl.String).rank("dense").cast(pl.Int64) - 1)
    X = coded.drop(TARGETS[name]).to_numpy().astype(np.float64, order="C")
    y = coded[TARGETS[name]].to_numpy()
    return Table(X, y if table[TARGETS[name]].dtype == pl.String else y * 1.0, categories)


def train(library: str, table: Table, learning_rate: float) -> Any:
    """CatBoost and the forest read codes as numbers."""
    task = "Classifier" if table.classifies else "Regressor"
    rows, held_out = table.part("train"), [table.part("stop")]
    settings = {
        "n_estimators": MOST_ROUNDS,
        "learning_rate": learning_rate,
        "early_stopping_rounds": PATIENCE,
    }
    if library == "forest":
        return RandomForestClassifier(300, random_state=0).fit(*rows)
    if library == "LightGBM":
        model = getattr(lightgbm, f"LGBM{task}")(num_leaves=63, n_jobs=1, verbose=-1, **settings)
        return model.fit(*rows, eval_set=held_out, categorical_feature=table.categories).booster_
    if library == "XGBoost":
        kinds = ["c" if j in table.categories else "q" for j in range(table.X.shape[1])]
        model = getattr(xgboost, f"XGB{task}")(
            max_depth=6, n_jobs=1, enable_categorical=True, feature_types=kinds, **settings
        )
        model.fit(*rows, eval_set=held_out, verbose=False)
        return model.get_booster()[: model.best_iteration + 1]
    model = getattr(catboost, f"CatBoost{task}")(
        thread_count=1, verbose=False, allow_writing_files=False, **settings
    )
    return model.fit(*rows, eval_set=held_out)


def trained(name: str, library: str, table: Table, learning_rate: float = LEARNING_RATE) -> Any:
    path = FOLDER / f"{name}-{library}-{1 / learning_rate:.0f}.joblib"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        joblib.dump(train(library, table, learning_rate), path.with_suffix(".partial"))
        path.with_suffix(".partial").replace(path)
    return joblib.load(path)


@contextmanager
def lleaves_timer(python: Path, name: str, model: Any, rows: np.ndarray) -> Iterator[Timer]:
    """Keep lleaves waiting in its own process, where it also reads the clock."""
    path = FOLDER / f"{name}-lleaves-{model.num_trees()}"
    model.save_model(path.with_suffix(".txt"))
    np.save(path, rows)
    command = [python, "-c", LLEAVES, path, str(THREADS)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:

        def seconds(size: int, calls: int) -> float:
            print(size, calls, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield seconds
