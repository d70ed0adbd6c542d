"""`gatewise label`: label a file with few calls to an expensive model."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from gatewise.cli.label_options import Calling, FilePromises, LocalModel, Models
from gatewise.cli.options import TableFlags, flag_group
from gatewise.cli.serve import require_extra
from gatewise.cli.summary import Names, Output, Switch, print_json, working
from gatewise.core.checks import listed
from gatewise.core.errors import InputError
from gatewise.core.seeds import as_seed
from gatewise.io import gwfile
from gatewise.io.atomic import check_destination
from gatewise.io.tables import check_output, write_table
from gatewise.jobs.label import LabelFile
from gatewise.labelling.journal import open_journal
from gatewise.labelling.labellers import Progress
from gatewise.labelling.promises import make_promise
from gatewise.labelling.prompts import AllowedLabels, Template
from gatewise.labelling.result import Labelling
from gatewise.labelling.run import Run, Settings

STOPPED_BY_BUDGET = 3
LOG_SECONDS = 30


def label(
    data: Path,
    /,
    *,
    output: Output,
    prompt: str,
    labels: Names = (),
    ids: Annotated[Names, Parameter(name="--id")] = (),
    json: Switch = False,
    promises: Annotated[FilePromises | None, flag_group("Promises", 0.1)] = None,
    models: Annotated[Models | None, flag_group("Models", 0.2)] = None,
    calling: Annotated[Calling | None, flag_group("Calls and money", 0.3)] = None,
    local: Annotated[LocalModel | None, flag_group("The local model", 0.4)] = None,
    table: TableFlags = None,
) -> int:
    """Label every row of a table, with as few calls to an expensive model as the promise allows.

    The output has the columns label, labelled_by and unreadable_reply, in the order of the input.
    Every reply is kept in a journal, so the same command resumes a job that was interrupted. If
    a budget stops it, the exit status is 3 and nothing is certified.

    Args:
        data: The table: CSV, TSV, xlsx, Parquet or JSONL.
        output: The table to write.
        prompt: What to ask about a row, with {column} for each cell.
        labels: The allowed labels. Without them any answer counts, which takes a cheap model.
        ids: Columns to copy to the output.
        json: Print the result as JSON.
    """
    require_extra("Calling an endpoint")
    from gatewise.cli.label_endpoints import read_endpoints

    promises, models = promises or FilePromises(), models or Models()
    calling, local = calling or Calling(), local or LocalModel()
    journal_path = calling.journal or output.parent / f"{data.name}.journal"
    _check_files(data, output, journal_path, local.save)
    endpoints, allowed = read_endpoints(models, calling), AllowedLabels(labels)
    has_cheap = endpoints.cheap is not None or models.cheap_answers is not None
    if not labels and not has_cheap:
        raise InputError("Name the allowed `labels`. Free-form answers take a cheap model.")
    positive = _positive(promises.positive, allowed)
    promise = make_promise(promises.agreement, positive, promises.recall, promises.precision)

    with working("Reading") as show:
        file = LabelFile.read(data, Template(prompt), allowed, ids, table)
        settings = Settings(
            promise,
            promises.delta,
            as_seed(promises.seed),
            text=file.text,
            embedding=local.embedding,
            calibration_size=local.calibration_size if local.save else 0,
        )
        run, cheap = Run(file.features, file.questions.items, settings, has_cheap), None
        if models.cheap_answers is not None:
            cheap = file.cheap_from_columns(models.cheap_answers, models.cheap_confidence)
        with open_journal(journal_path) as journal:
            spent = endpoints.label(run, file.questions, cheap, journal, _reporter(show))
    write_table(file.output(spent.result, spent.reference), output)

    facts = _facts(spent.result) | spent.facts() | {"journal": str(journal_path)}
    if not json:
        print(f"Wrote {output}. {spent.result}\n{spent.describe()}")
    if local.save is not None and spent.result.certificate is not None:
        with working("Certifying the local model"):
            router = spent.result.fit_router()
        gwfile.save(router, local.save)
        facts["router"] = router.certificate_.statement
        if not json:
            print(f"Wrote {local.save}. {router.certificate_.describe()}")
    if json:
        print_json(facts)
    if spent.result.certificate is None:
        print("warning: The budget is spent. Raise it and run again to go on.", file=sys.stderr)
        return STOPPED_BY_BUDGET
    return 0


def _check_files(data: Path, output: Path, journal: Path, router: Path | None) -> None:
    check_output(output, data)
    written = [path for path in (output, journal, router) if path is not None]
    for path in written:
        check_destination(path, data)
    if len({path.resolve() for path in written}) < len(written):
        raise InputError("`output`, `journal` and `save` must be different files.")


def _positive(given: str | None, allowed: AllowedLabels) -> str | None:
    if given is None:
        return None
    if (label := allowed.read(given)) is None:
        raise InputError(f"`positive` must be among {listed(allowed.labels)}; got {given!r}.")
    return label


def _reporter(show: Callable[[str], None]) -> Callable[[str, Progress], None]:
    """Keep a terminal's line up to date. A log gets a line every half minute."""
    last = time.monotonic()

    def report(model: str, progress: Progress) -> None:
        nonlocal last
        show(text := f"Asking the {model}: {progress}")
        if not sys.stderr.isatty() and time.monotonic() > last + LOG_SECONDS:
            print(text, file=sys.stderr)
            last = time.monotonic()

    return report


def _facts(result: Labelling) -> dict[str, object]:
    certificate = result.certificate
    return {
        "certified": certificate is not None,
        "statement": certificate and certificate.statement,
        "rows": len(result.labels),
        "labelled_by": result.counts,
        "unreadable": int(result.unreadable.sum()),
    }
