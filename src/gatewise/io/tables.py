"""The one way in and out for users' tables."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal

import polars as pl

from gatewise.io.atomic import check_destination, replacing

Kind = Literal["number", "text", "flag", "date", "infer"]


@dataclass(frozen=True)
class TableOptions:
    """Switches that settle an ambiguous file."""

    sheet: str | None = None


def read_table(
    path: str | PathLike[str],
    columns: Mapping[str, Kind] = {},
    *,
    optional: Mapping[str, Kind] = {},
    others: Literal["infer", "text", "skip"] = "infer",
    options: TableOptions | None = None,
) -> pl.DataFrame:
    """Read a whole table."""
    path = Path(path)
    kinds = {**optional, **columns}
    if path.suffix == ".parquet":
        frame = pl.read_parquet(path)
    elif path.suffix == ".jsonl":
        frame = pl.read_ndjson(path)
    elif path.suffix == ".xlsx":
        frame = pl.read_excel(path, sheet_name=(options or TableOptions()).sheet)
    else:
        texts = {name: pl.String for name, kind in kinds.items() if kind == "text"}
        frame = pl.read_csv(path, infer_schema_length=None, schema_overrides=texts)
    for name in columns:
        if name not in frame.columns:
            raise ValueError(f"{path} has no column {name!r}.")
    dtypes = {"number": pl.Float64, "text": pl.String, "flag": pl.Boolean, "date": pl.Datetime}
    chosen = {name: kinds.get(name, others) for name in frame.columns}
    return frame.select(
        pl.col(name) if kind == "infer" else pl.col(name).cast(dtypes[kind])
        for name, kind in chosen.items()
        if kind != "skip"
    )


def read_batches(
    path: str | PathLike[str],
    columns: Mapping[str, Kind] = {},
    *,
    optional: Mapping[str, Kind] = {},
    others: Literal["infer", "text", "skip"] = "infer",
    options: TableOptions | None = None,
) -> Iterator[pl.DataFrame]:
    """Read a table in batches, in row order."""
    yield read_table(path, columns, optional=optional, others=others, options=options)


def check_output(path: str | PathLike[str], *inputs: str | PathLike[str]) -> None:
    """Refuse a place where a table cannot be written."""
    path = Path(path)
    check_destination(path)
    if path.suffix not in (".csv", ".parquet", ".jsonl"):
        raise ValueError(f"Cannot write {path}: name a .csv, .parquet or .jsonl file.")
    if path.exists() and any(path.samefile(source) for source in inputs):
        raise ValueError(f"Cannot write {path}: it is also an input. Name another file.")


def write_table(frames: pl.DataFrame | Iterable[pl.DataFrame], path: str | PathLike[str]) -> None:
    """Write a table in the format that the suffix names."""
    check_output(path)
    frame = frames if isinstance(frames, pl.DataFrame) else pl.concat(frames)
    writers = {".csv": "write_csv", ".parquet": "write_parquet", ".jsonl": "write_ndjson"}
    with replacing(Path(path)) as scratch:
        getattr(frame, writers[Path(path).suffix])(scratch)
