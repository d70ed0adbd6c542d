"""Table 2 and appendix E.1: CIFAR-10-C as a stream, by corruption and by severity."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import gatewise as gw
from benchmarks.trust_paper.splits import BLOCKS
from benchmarks.trust_paper.stream import Stream, stream_options, stream_study
from benchmarks.trust_paper.study import CHOSEN, HEADS, Study
from benchmarks.trust_paper.tables import Figures, accuracy, of_sets, show, show_settings
from benchmarks.trust_paper.training import Head


def overall(study: Study, head: Head, seed: int) -> Figures:
    raw, scaler = Stream.of(study, head, seed), study.temperature(head, seed)
    fixed, online = raw.with_fixed(scaler), raw.with_online(scaler)
    return {
        "Accuracy": accuracy(raw.proba, raw.y),
        "ECE, raw": raw.ece(),
        "ECE, fixed": fixed.ece(),
        "ECE": online.ece(),
        "ECE, pooled": gw.metrics.ece(online.proba, online.y),
        **online.of_sets(online.online_sets()),
        "Cost@5%": gw.metrics.cost_at_budget(online.proba, online.y),
    }


def breakdown(study: Study, head: Head, seed: int, by: str) -> dict[str, Figures]:
    raw = Stream.of(study, head, seed)
    online = raw.with_online(study.temperature(head, seed))
    fixed_sets, sets = raw.fixed_sets(), online.online_sets()
    parts = {}
    for name, severity in BLOCKS:
        same, level = raw.corruption == name, raw.severity == severity
        label, part = {
            "corruption": (name, same),
            "severity": (str(severity), level),
            "both": (f"{name} {severity}", same & level),
        }[by]
        parts[label] = part
    return {
        label: {
            "Accuracy": accuracy(raw.proba[part], raw.y[part]),
            "Coverage, fixed": gw.metrics.coverage(fixed_sets[part], raw.y[part]),
            "ECE, raw": gw.metrics.ece(raw.proba[part], raw.y[part]),
            **of_sets(sets[part], raw.y[part]),
            "ECE": gw.metrics.ece(online.proba[part], raw.y[part]),
        }
        for label, part in parts.items()
    }


def draw(study: Study, path: Path) -> None:
    """Draw the first seed's coverage along the stream."""
    head = HEADS[CHOSEN]
    raw = Stream.of(study, head, 0)
    online = raw.with_online(study.temperature(head, 0))
    figure = Figure((8, 3.6), layout="constrained")
    axes, window = figure.subplots(), min(300, len(raw.y))
    for label, sets in {
        "fixed threshold": raw.fixed_sets(),
        "window of 2,048 (the paper)": raw.online_sets(feedback=False),
        "online temperature and feedback": online.online_sets(),
    }.items():
        shares = gw.metrics.rolling_coverage(sets, raw.y, window)
        axes.plot(np.arange(len(shares)) + window / 2, shares, label=label, linewidth=1)
    names, starts = np.unique(raw.corruption, return_index=True)
    axes.set_xticks(starts + len(raw.y) / len(names) / 2, names, rotation=35, ha="right", size=8)
    axes.set(ylabel=f"Coverage of {window} rows", xlim=(0, len(raw.y)))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = stream_options(__doc__)
    parser.add_argument("--figure", type=Path, metavar="PNG", help="where to draw the coverage")
    args = parser.parse_args(arguments)
    study = stream_study(args)
    show("The whole stream", study.measure(overall, HEADS))
    for by in ("corruption", "severity", "both"):
        show_settings(f"By {by}", study.measure(breakdown, {CHOSEN: HEADS[CHOSEN]}, by))
    if args.figure:
        draw(study, args.figure)


if __name__ == "__main__":
    main()
