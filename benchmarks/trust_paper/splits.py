"""Which rows train, validate, calibrate and test in each experiment."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.trust_paper import loaders
from benchmarks.trust_paper.corruptions import CORRUPTIONS, SEVERITIES, corrupt
from gatewise.stats.arrays import Array

VALIDATION_ROWS, CALIBRATION_ROWS = 2000, 2000
BLOCKS = list(product(CORRUPTIONS, SEVERITIES))


@dataclass(frozen=True)
class Split:
    """Rows with their labels and groups, and a way to get their images, which may be slow."""

    name: str
    table: pl.DataFrame
    images: Callable[[], Array]

    @classmethod
    def of(cls, name: str, table: pl.DataFrame) -> "Split":
        """Take a table whose `image` column holds encoded images or paths."""
        name = f"{name}-{fingerprint(table['image'].to_list())}"
        return cls(name, table, partial(loaders.decode, table["image"]))

    def __getitem__(self, column: str) -> Array:
        return self.table[column].to_numpy(writable=True)

    def __len__(self) -> int:
        return len(self.table)


def fingerprint(*parts: object) -> str:
    """Name cached results after what they depend on, so that other options never reuse them."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


def cifar10n(data: Path, train_rows: int) -> dict[str, Split]:
    """Only training images have noisy labels, so the last of them are held out to calibrate."""
    train, test = (loaders.read_split(data / "cifar10n", split) for split in ("train", "test"))
    kept = len(train) - VALIDATION_ROWS - 2 * CALIBRATION_ROWS
    if not 0 < train_rows <= kept:
        raise ValueError(f"--train-rows must be from 1 to {kept}; got {train_rows}.")
    tables = {
        "train": train[:train_rows],
        "noisy": train[kept:-VALIDATION_ROWS],
        "validation": train[-VALIDATION_ROWS:],
        "test": test,
    }
    return {name: Split.of(name, table) for name, table in tables.items()}


def corrupted(
    clean: Split, first: int, block_rows: int, data: Path, official: Path | None = None
) -> Split:
    """Return a block for each corruption and severity, drawn from `clean`'s rows from `first` on.

    The images come from the `official` folder if there is one, and are otherwise regenerated.
    """
    pool, rng = np.arange(first, len(clean)), np.random.default_rng(0)
    if not 0 < block_rows <= len(pool):
        raise ValueError(f"--block-rows must be from 1 to {len(pool)}; got {block_rows}.")
    rows = np.stack([rng.choice(pool, block_rows, replace=False) for _ in BLOCKS])
    table = pl.DataFrame(
        np.repeat(BLOCKS, block_rows, 0).tolist(), ["corruption", "severity"], orient="row"
    )
    table = table.cast({"severity": int}).with_columns(label=clean["label"][rows.ravel()])

    def read() -> Array:
        return np.concatenate(
            [
                loaders.read_cifar10c(official, *block, chosen, clean["label"][chosen])
                for block, chosen in zip(BLOCKS, rows, strict=True)
            ]
        )

    def regenerate() -> Array:
        images, noise = clean.images(), np.random.default_rng(1)
        with np.load(data / "cifar10c" / "frost_textures.npz") as file:
            textures = list(file.values())
        return np.concatenate(
            [
                corrupt(images[chosen], *block, noise, textures)
                for block, chosen in zip(BLOCKS, rows, strict=True)
            ]
        )

    source = fingerprint(clean.name, first, block_rows, official and official.resolve())
    return Split(f"corrupted-{source}", table, read if official else regenerate)


def pcam(data: Path) -> dict[str, Split]:
    """PatchCamelyon names no hospitals, so its groups are its three sets of slides."""
    train, valid, test = (
        loaders.read_split(data / "pcam", split).with_columns(group=pl.lit(f"{split} slides"))
        for split in ("train", "valid", "test")
    )
    train = _shuffled(train)
    return _pathology(train[len(train) // 10 :], train[: len(train) // 10], _shuffled(valid), test)


def camelyon17(root: Path, rows: int) -> dict[str, Split]:
    """Return the official splits, with at most `rows` random patches of each."""
    table = loaders.read_camelyon17(root).with_columns(group=pl.format("hospital {}", "hospital"))
    parts = (table.filter(split=name) for name in ("train", "id_val", "val", "test"))
    return _pathology(*(_shuffled(part).head(rows) for part in parts))


def _pathology(
    train: pl.DataFrame, familiar: pl.DataFrame, shifted: pl.DataFrame, test: pl.DataFrame
) -> dict[str, Split]:
    """`others` holds unused rows from the groups that train and calibrate."""
    third = len(shifted) // 3
    tables = {
        "train": train,
        "validation": shifted[:third],
        "calibration": shifted[third : 2 * third],
        "others": pl.concat([familiar, shifted[2 * third :]]),
        "test": test,
    }
    return {name: Split.of(name, table) for name, table in tables.items()}


def _shuffled(table: pl.DataFrame) -> pl.DataFrame:
    return table[np.random.default_rng(0).permutation(len(table))]
