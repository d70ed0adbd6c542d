"""CIFAR-10-C as a drifting stream: one corruption after another, each from severity 1 to 5."""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import gatewise as gw
from benchmarks.trust_paper import study as studies
from benchmarks.trust_paper.splits import CALIBRATION_ROWS, corrupted
from benchmarks.trust_paper.study import Study
from benchmarks.trust_paper.tables import Figures, of_sets
from benchmarks.trust_paper.training import Head
from gatewise.stats.arrays import Array, Bools, Floats, Ints


@dataclass(frozen=True)
class Stream:
    """A head's probabilities on clean held-out rows and on the stream, in order of arrival."""

    held: Floats
    held_y: Ints
    proba: Floats
    y: Ints
    rows: Ints  # where each row of the stream is in its split
    corruption: Array
    severity: Ints

    @classmethod
    def of(cls, study: Study, head: Head, seed: int, source: str = "test") -> "Stream":
        """`source` is `"test"` or `"validation"`. The seed orders the corruptions."""
        held, proba = study.proba(head, seed, source, f"corrupted {source}")
        split, clean = study.splits[f"corrupted {source}"], study.splits[source]["label"]
        names, which = np.unique(split["corruption"], return_inverse=True)
        rows = np.random.default_rng(seed).permutation(len(names))[which].argsort(kind="stable")
        columns = (split[column][rows] for column in ("corruption", "severity"))
        first = slice(CALIBRATION_ROWS)
        return cls(held[first], clean[first], proba[rows], split["label"][rows], rows, *columns)

    def with_fixed(self, scaler: gw.OnlineTemperature) -> "Stream":
        return replace(self, held=scaler.predict(self.held), proba=scaler.predict(self.proba))

    def with_online(self, scaler: gw.OnlineTemperature, delay: int = 0) -> "Stream":
        held = scaler.predict(self.held)
        return replace(self, held=held, proba=scaler.replay(self.proba, self.y, delay))

    def only(self, kept: Bools) -> "Stream":
        names = ("proba", "y", "rows", "corruption", "severity")
        return replace(self, **{name: getattr(self, name)[kept] for name in names})

    def fixed_sets(self) -> Bools:
        return gw.ConformalSets().fit(self.held, self.held_y).predict(self.proba)

    def online_sets(self, delay: int = 0, **options: Any) -> Bools:
        return (
            gw.OnlineSets(**options).fit(self.held, self.held_y).replay(self.proba, self.y, delay)
        )

    def of_sets(self, sets: Bools) -> Figures:
        """The worst gap is the farthest that a corruption's coverage is from 0.9, either way."""
        each = gw.metrics.coverage_by_group(sets, self.y, self.corruption).values()
        return of_sets(sets, self.y) | {"Worst gap": max(abs(share - 0.9) for share in each)}

    def ece(self) -> float:
        """Return the mean of the corruptions' ECEs. Pooled, their errors could cancel."""
        parts = (self.corruption == name for name in np.unique(self.corruption))
        return float(np.mean([gw.metrics.ece(self.proba[part], self.y[part]) for part in parts]))


def stream_options(description: str | None) -> argparse.ArgumentParser:
    parser = studies.cifar_options(description)
    add = parser.add_argument
    add("--block-rows", type=studies.positive, default=200, help="images a corruption and severity")
    add("--official", type=Path, metavar="FOLDER", help="the CIFAR-10-C download, if you have it")
    return parser


def stream_study(args: argparse.Namespace) -> Study:
    """The test stream shows no image that calibrates. The validation stream is regenerated."""
    study = studies.cifar_study(args)
    test, validation = study.splits["test"], study.splits["validation"]
    print(
        "The corrupted images are", "the official arrays.\n" if args.official else "regenerated.\n"
    )
    return study.adding(
        {
            "corrupted test": corrupted(
                test, CALIBRATION_ROWS, args.block_rows, args.data, args.official
            ),
            "corrupted validation": corrupted(
                validation, 0, min(args.block_rows, len(validation)), args.data
            ),
        }
    )
