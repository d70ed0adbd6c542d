"""Loading the public tables that the routing benchmarks use."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import RESULTS, source_key
from gatewise.runtime.features import embedding

HYPERPARAMETERS = [
    "batch_size",
    "learning_rate",
    "momentum",
    "weight_decay",
    "num_layers",
    "max_units",
    "max_dropout",
]


def read(data: Path, name: str) -> pl.DataFrame:
    return pl.read_parquet(data / name / f"{name}.parquet")


def lcbench(data: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each of the 35 sets: its name, the hyperparameters and the validation accuracy."""
    for (name,), part in sorted(
        read(data, "lcbench").partition_by("dataset", as_dict=True).items()
    ):
        features = part[HYPERPARAMETERS].to_numpy().astype(np.float64, order="C")
        yield name, features, part["final_val_accuracy"].to_numpy()


def embedded(name: str, texts: list[str]) -> np.ndarray:
    """Return MiniLM's vectors, which are kept until the code that makes them changes."""
    key = source_key(Path(embedding.__file__).parent, pattern="embedding.py")
    cache = RESULTS.parent / f"{name}-minilm-{key}.npy"
    if not cache.exists():
        cache.parent.mkdir(parents=True, exist_ok=True)
        np.save(cache, embedding.Embedding.open(embedding.MINILM).vectors(texts))
    return np.load(cache)


def banking77(data: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the questions, their MiniLM embeddings and their labels."""
    table = read(data, "banking77")
    vectors = embedded("banking77", table["text"].to_list())
    return table["text"].to_numpy(), vectors, table["category"].to_numpy()
