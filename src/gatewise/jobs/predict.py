"""Running a policy over a file or a folder of Parquet parts, in bounded memory and row order."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from gatewise.core.errors import InputError, MissingExtraError
from gatewise.io.features import feature_kinds
from gatewise.io.gwfile import load_policy
from gatewise.io.tables import Kind, TableOptions, read_batches, write_table
from gatewise.runtime.policy import Policy

OUTPUT_COLUMNS = ("prediction", "model", "routed", "score")


@dataclass(frozen=True)
class PredictJob:
    """What to score with: the model's file, the columns to pass through, and how to read."""

    model: Path
    ids: tuple[str, ...] = ()
    options: TableOptions | None = None
    embedding: Path | None = None
    probabilities: bool = False

    def frames(self, policy: Policy, data: Path) -> Iterator[pl.DataFrame]:
        """Yield the output for one file, a batch at a time."""
        if clash := set(self.ids) & set(OUTPUT_COLUMNS):
            raise InputError(f"The id column cannot be called {min(clash)!r}, as an output is.")
        features = feature_kinds(policy)
        read = partial(read_batches, data, others="skip", options=self.options)
        ids: dict[str, Kind] = dict.fromkeys(self.ids, "text")
        # An id that is also a number or date among the features is read again, to stay as typed.
        again = [name for name in ids if features.get(name, "text") != "text"]
        typed, ahead = read(dict.fromkeys(again, "text")) if again else iter(()), pl.DataFrame()
        for batch in read(ids | features):
            X = batch.select(list(features))
            decided = _decide(policy, X)
            if self.probabilities:
                decided = decided.hstack(_probabilities(policy, X))
            if again:
                while not ahead.width or len(ahead) < len(batch):
                    ahead = ahead.vstack(next(typed))
                batch, ahead = batch.with_columns(ahead[: len(batch)]), ahead[len(batch) :]
            yield batch.select(self.ids).hstack(decided) if ids else decided


def score_parts(
    job: PredictJob, parts: Sequence[Path], output: Path, jobs: int, cluster: str | None
) -> Iterator[pl.DataFrame]:
    """Score each part on its own, in threads or on a Dask cluster, then yield all output in order.

    A cluster's workers must see the model, the parts and the output's folder under the same paths.
    """
    stamp = job.model.stat().st_mtime_ns
    with TemporaryDirectory(dir=output.resolve().parent, prefix=".gatewise-") as scratch:
        results = [Path(scratch, f"{index}.parquet") for index in range(len(parts))]
        tasks = [(job, stamp, *pair) for pair in zip(parts, results, strict=True)]
        with _workers(jobs, cluster) as workers:
            futures = [workers.submit(_score_part, *task) for task in tasks]
            errors = [error for future in futures if (error := future.result())]
        if errors:
            raise errors[0]
        for result in results:
            yield from pl.read_parquet(result, glob=False).iter_slices(100_000)


def find_parts(folder: Path) -> list[Path]:
    """Return a folder's Parquet files, ordered by name with numbers in their natural order."""
    found = [
        path.resolve()
        for path in sorted(folder.rglob("*"), key=_natural)
        if path.suffix.lower() in (".parquet", ".pq")
        and path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    if not found:
        raise InputError(f"The folder {folder} holds no .parquet files.")
    return found


def _natural(path: Path) -> list[Any]:
    return [int(p) if i % 2 else p for i, p in enumerate(re.split(r"([0-9]+)", path.as_posix()))]


@contextmanager
def _workers(jobs: int, cluster: str | None) -> Iterator[Executor]:
    if cluster is None:
        threads = ThreadPoolExecutor(jobs)
        try:
            yield threads
        finally:
            threads.shutdown(cancel_futures=True)
        return
    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise MissingExtraError.of("dask", "`cluster`") from error
    with Client(cluster, timeout=10) as client:
        yield client.get_executor(pure=False)


def _score_part(job: PredictJob, stamp: int, part: Path, result: Path) -> Exception | None:
    """Return an error instead of raising it, so that no part is still being written when the
    scratch folder is removed. A mark in that folder spares the parts that have not begun."""
    failed = result.with_name("failed")
    try:
        if not failed.exists():
            write_table(job.frames(_cached(job.model, job.embedding, stamp), part), result)
    except Exception as error:
        failed.touch()
        return error
    return None


@lru_cache(maxsize=1)
def _cached(path: Path, embedding: Path | None, stamp: int) -> Policy:
    if path.stat().st_mtime_ns != stamp:
        raise InputError(f"{path} changed while it was in use. Run the command again.")
    return load_policy(path, embedding=embedding)


def _decide(policy: Policy, X: pl.DataFrame) -> pl.DataFrame:
    made, columns = policy.decide(X), []
    if made.prediction is not None:
        values = np.asarray(made.prediction)
        unanswered = pl.Series(~made.routed & (not policy.reference.is_at_hand))
        values = values.astype(str) if values.dtype == object else values
        targets = {"": values} if values.ndim == 1 else {f"_{j}": v for j, v in enumerate(values.T)}
        for suffix, answers in targets.items():
            columns.append(pl.Series(f"prediction{suffix}", answers).set(unanswered, None))
    if not policy.routes:
        return pl.DataFrame(columns)
    if len(policy.models) > 2:
        columns.append(pl.Series("model", made.model.tolist(), pl.String))
    scores = pl.Series("score", made.score, nan_to_null=True)
    return pl.DataFrame([*columns, pl.Series("routed", made.routed), scores])


def _probabilities(policy: Policy, X: pl.DataFrame) -> pl.DataFrame:
    if not policy.task.classifies or policy.task.n_targets > 1 or not policy.reference.is_at_hand:
        raise InputError("`probabilities` takes a classifier of one target that holds its models.")
    names = [f"probability_{label}" for label in policy.task.classes]
    return pl.DataFrame(policy.predict_proba(X), names, orient="row")
