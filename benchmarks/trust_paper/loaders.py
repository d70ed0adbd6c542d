"""Reading CIFAR-10N, CIFAR-10-C, PatchCamelyon and Camelyon17. Images are uint8 (n, h, w, 3)."""

import io
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

from benchmarks.trust_paper.corruptions import SEVERITIES
from gatewise.io.tables import read_table
from gatewise.stats.arrays import Array, Ints

_METADATA = ["patient", "node", "x_coord", "y_coord", "tumor", "center", "split"]


def read_split(folder: Path, split: str) -> pl.DataFrame:
    """Return the rows of `<split>*.parquet`, with each encoded image in the column `image`."""
    files = sorted(folder.glob(f"{split}*.parquet"))
    if not files:
        raise FileNotFoundError(f"There is no {split}*.parquet in {folder}.")
    return pl.read_parquet(files).with_columns(pl.col("image").struct.field("bytes").alias("image"))


def read_camelyon17(root: Path) -> pl.DataFrame:
    """Return the patches of the WILDS download: `image` (a path), `label`, `hospital` and `split`.

    `root` is `camelyon17_v1.0` or the folder that holds it. Hospitals count from 1, as in the WILDS
    paper. The file's own `split` column is only a random tenth, and not the official split.
    """
    folder = root if (root / "metadata.csv").exists() else root / "camelyon17_v1.0"
    if not (folder / "metadata.csv").exists():
        raise FileNotFoundError(f"There is no metadata.csv in {root} or in {folder}.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*column 1, which has no name")  # the row index
        table = read_table(
            folder / "metadata.csv", dict.fromkeys(_METADATA, "number"), others="skip"
        )
    table = table.select(pl.col(_METADATA).cast(pl.Int64))
    if any(table.null_count().row(0)):
        raise ValueError(f"{folder / 'metadata.csv'} has an empty cell among {_METADATA}.")
    slide = pl.format("patient_{}_node_{}", pl.col("patient").cast(str).str.zfill(3), "node")
    patch = pl.format("{}/patch_{}_x_{}_y_{}.png", slide, slide, "x_coord", "y_coord")
    split = (
        pl.when(center=2)
        .then(pl.lit("test"))
        .when(center=1)
        .then(pl.lit("val"))
        .when(split=1)
        .then(pl.lit("id_val"))
        .otherwise(pl.lit("train"))
    )
    return table.select(
        image=f"{folder}/patches/" + patch,
        label="tumor",
        hospital=pl.col("center") + 1,
        split=split,
    )


def decode(images: Iterable[bytes | str]) -> Array:
    """Return the RGB pixels of images that are given as bytes or as paths."""
    files = (io.BytesIO(image) if isinstance(image, bytes) else image for image in images)
    return np.stack([np.asarray(Image.open(file).convert("RGB")) for file in files])


def read_cifar10c(folder: Path, name: str, severity: int, rows: Ints, labels: Ints) -> Array:
    """Return test images of the official download, which must have these `labels` at `rows`."""
    images, official = (np.load(folder / f"{file}.npy", mmap_mode="r") for file in (name, "labels"))
    if images.shape != (len(official), 32, 32, 3) or images.dtype != np.uint8:
        raise ValueError(
            f"{folder / name}.npy must be uint8 {(len(official), 32, 32, 3)}; "
            f"got {images.dtype} {images.shape}."
        )
    at = SEVERITIES.index(severity) * (len(official) // len(SEVERITIES)) + rows
    if at.max() >= len(official) or (official[at] != labels).any():
        raise ValueError(f"The labels in {folder} are not those of the CIFAR-10 test rows.")
    return np.array(images[at])
