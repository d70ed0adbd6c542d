"""The options of a fit on a file, in groups."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gatewise.core.recalibration import Method


@dataclass(frozen=True)
class Features:
    """Which columns the gate and the models read.

    Args:
        features: The columns to use. Without it a table gives all that have no other role, and a
            log none.
        ignore: Columns to leave out.
        prompt: Columns of running text. Without it they are found by their content.
        embedding: Xenova/all-MiniLM-L6-v2 or a folder, to read text through embeddings instead of
            words.
    """

    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    prompt: tuple[str, ...] = ()
    embedding: str | None = None


@dataclass(frozen=True)
class Holdout:
    """How rows are held out and certified.

    Args:
        calibration: A table of held-out rows to calibrate on, instead of a part of the data.
        calibration_size: The share (under 1) or number of rows to hold out; 30% and at most 20,000
            if left out.
        groups: A column that marks related rows. They stay together, and one of each calibrates.
        sample_weight: A column of weights. The certificate is about rows drawn in that proportion.
        certify_by: A feature whose groups each get a certificate.
        repeats: Whether copies of a row count once (distinct) or each time (traffic).
        recalibration: How to turn the gate's score into a probability.
        seed: The seed of the split. Trying several voids the guarantee.
    """

    calibration: Path | None = None
    calibration_size: float | None = None
    groups: str | None = None
    sample_weight: str | None = None
    certify_by: str | None = None
    repeats: Literal["auto", "distinct", "traffic"] = "auto"
    recalibration: Method | None = None
    seed: int = 0


@dataclass(frozen=True)
class Training:
    """Training a surrogate on a table.

    Args:
        target: The column to predict. Without it, agreement with the reference is certified.
        reference: Your own model: its LightGBM, XGBoost, CatBoost or compiled .gw file, or a column
            with its predictions. Without it, a large random forest is trained.
        task: What the target holds. Text and two-valued targets are classes unless you say
            otherwise.
        surrogate: The cheap model. If left out, it is the cheapest that can keep the promise. A
            tree is one that a person can read.
        guard_proba: Whether routing stops before the probabilities of classes get worse.
    """

    target: str | None = None
    reference: str | None = None
    task: Literal["regression", "classification"] | None = None
    surrogate: Literal["early_exit", "boosted", "tree", "linear", "kernel", "cart"] | None = None
    guard_proba: bool = True
