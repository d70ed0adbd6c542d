"""`gatewise fit`: train and certify on a table or a log."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from gatewise.cli.log_options import CallFlags, Calls
from gatewise.cli.options import PromiseFlags, Promises, TableFlags, flag_group
from gatewise.cli.summary import Output, Switch, facts, print_json, working
from gatewise.io import gwfile
from gatewise.io.atomic import check_destination
from gatewise.io.logs import Log
from gatewise.jobs.fit import FitJob
from gatewise.jobs.fit_options import Features, Holdout, Training


def fit(
    data: Path,
    /,
    *,
    output: Output,
    tolerance: float | None = None,
    gate: Literal["auto", "boosted", "linear", "platt"] = "auto",
    json: Switch = False,
    promises: PromiseFlags = None,
    training: Annotated[Training | None, flag_group("From a table", 0.1)] = None,
    log: Annotated[Log | None, flag_group("From a log of models", 0.2, lists=True)] = None,
    calls: CallFlags = None,
    columns: Annotated[Features | None, flag_group("Features", 0.3, lists=True)] = None,
    holdout: Annotated[Holdout | None, flag_group("Calibration", 0.4)] = None,
    table: TableFlags = None,
) -> None:
    """Train and certify a cheap model and its gate on a table, or a router on a log.

    With no promise given, classes get --max-drop 0.01 and numbers --max-error-growth 0.02. A log,
    or a --tolerance, gets --alpha 0.1.

    Args:
        data: The table or log: CSV, TSV, xlsx, Parquet or JSONL.
        output: The .gw file to write.
        tolerance: By how much one cheap answer may be worse than the reference's, for --alpha.
        gate: The kind of gate; platt is the routing paper's.
        json: Print the result as JSON.
    """
    holdout, calls = holdout or Holdout(), calls or Calls()
    reference = Path(training.reference) if training and training.reference else None
    check_destination(output, data, *filter(None, [holdout.calibration, calls.scores, reference]))
    params = (promises or Promises()).arguments() | {"gate": gate}
    if tolerance is not None:
        params["tolerance"] = tolerance
    job = FitJob(data, params, columns or Features(), holdout, table)
    with working("Fitting"):
        policy, speed, bill, logs, others = job.run(
            training or Training(), log or Log(), calls.layout()
        )
    gwfile.save(policy, output)

    if json:
        about: dict[str, Any] = {
            "kind": policy.provenance.estimator,
            "file": str(output),
            "features": policy.schema.names,
        }
        about |= {name: asdict(summary) for name, summary in logs.items()}
        if others is not None:
            about["alternatives"] = {name: point._asdict() for name, point in others.items()}
        timing = {"speedup": speed.speedup, "speed": asdict(speed)}
        print_json(about | facts(policy.certificate) | timing | (bill._asdict() if bill else {}))
    else:
        for name, summary in logs.items():
            if text := summary.describe():
                print(text if name == "log" else f"In {holdout.calibration}:\n{text}")
        print(f"Wrote {output}.\n{policy.describe()}\n{(bill or speed).describe()}")
        if others is not None:
            print(f"\nOn the calibration rows, beside ways that have no certificate:\n{others}")
