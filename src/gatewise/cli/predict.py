"""`gatewise predict`: answer the rows of a table."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import polars as pl
from cyclopts import Parameter

from gatewise.cli.options import TableFlags
from gatewise.cli.summary import Names, Output, Switch, working
from gatewise.core.checks import check_count
from gatewise.core.errors import InputError
from gatewise.io.gwfile import load_policy
from gatewise.io.tables import check_output, write_table
from gatewise.jobs.predict import PredictJob, find_parts, score_parts
from gatewise.runtime.threads import THREADS


def predict(
    model: Path,
    data: Path,
    /,
    *,
    output: Output,
    ids: Annotated[Names, Parameter(name="--id")] = (),
    probabilities: Switch = False,
    jobs: int = THREADS,
    cluster: str | None = None,
    embedding: Path | None = None,
    table: TableFlags = None,
) -> None:
    """Answer the rows of a table with a fitted model.

    The output has the columns prediction, routed and score, in the order of the input. Where the
    file does not hold the reference, the prediction is empty on the rows to send to it. A
    compiled model gives only the prediction.

    Args:
        model: A .gw file from `gatewise fit` or `gatewise compile`.
        data: A table, or a folder of Parquet parts.
        output: The table to write.
        ids: Columns to copy to the output.
        probabilities: Add a column for each class.
        jobs: How many parts of a folder to work on at a time.
        cluster: The address of a Dask scheduler whose workers see the same files, to work on the
            parts.
        embedding: The folder of the embedding model, if it has moved since fitting.
    """
    check_output(output, model, *([] if data.is_dir() else [data]))
    policy = load_policy(model, embedding=embedding)
    ids, embedding = tuple(dict.fromkeys(ids)), embedding and embedding.resolve()
    job = PredictJob(model.resolve(), ids, table, embedding, probabilities)
    if data.is_dir():
        if data.resolve() in output.resolve().parents:
            raise InputError(f"Cannot write {output} inside the input folder {data}.")
        frames = score_parts(job, find_parts(data), output, check_count("--jobs", jobs, 1), cluster)
    elif cluster is not None:
        raise InputError(f"--cluster works on a folder of Parquet parts, and {data} is none.")
    else:
        frames = job.frames(policy, data)

    totals: Counter[str] = Counter()
    with working("Predicting") as show:

        def counted(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
            for batch in batches:
                totals.update(rows=len(batch))
                if policy.routes:
                    routed, unscored = int(batch["routed"].sum()), batch["score"].null_count()
                    totals.update(routed=routed, unscored=unscored)
                show(f"Predicting: {totals['rows']:,} rows")
                yield batch

        write_table(counted(frames), output)
    share = totals["routed"] / max(totals["rows"], 1)
    routing = f"; {totals['routed']:,} ({share:.1%}) are routed" if policy.routes else ""
    print(f"Wrote {totals['rows']:,} rows to {output}{routing}.")
    if totals["unscored"]:
        print(
            f"warning: {totals['unscored']:,} rows have a gap, an infinity or a category that "
            "training never showed, and go to the reference.",
            file=sys.stderr,
        )
