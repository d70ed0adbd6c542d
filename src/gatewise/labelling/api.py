"""`gw.label`."""

import warnings
from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gatewise.core.checks import as_numbers, check_count
from gatewise.core.errors import InputError, InputTypeError
from gatewise.core.labels import as_labels, is_missing, plain_labels
from gatewise.core.seeds import RandomState, as_seed
from gatewise.labelling.items import Items, as_rows, contents
from gatewise.labelling.journal import open_journal
from gatewise.labelling.labellers import FunctionLabeller, Progress
from gatewise.labelling.promises import make_promise
from gatewise.labelling.result import Labelling
from gatewise.labelling.run import Cheap, Run, Settings
from gatewise.stats.arrays import Label
from gatewise.training.fitting.text import EmbeddingSource


def label(
    X: Any,
    reference: Callable[[Any], Any],
    *,
    agreement: float | None = None,
    positive: Label | None = None,
    recall: float | None = None,
    precision: float | None = None,
    delta: float = 0.1,
    cheap_answers: ArrayLike | None = None,
    cheap_confidence: ArrayLike | None = None,
    learn: bool = True,
    text: str | Sequence[str] | None = None,
    embedding: EmbeddingSource = None,
    calibration_size: int = 0,
    journal: str | PathLike[str] | None = None,
    resume: Labelling | None = None,
    max_calls: int | None = None,
    batch_size: int = 100,
    progress: Callable[[Progress], object] | None = None,
    random_state: RandomState = 0,
) -> Labelling:
    """Label every row of X, and ask the reference about as few as possible.

    With probability at least 1 − `delta`, the labels keep the promise on these very rows. That
    assumes nothing about the rows or the cheap model, only that the reference's answer depends on
    the row alone. Any exception carries the result so far as its `labelling`, to `resume` from.

    Args:
        X: A list of texts or a table; with cheap answers, any sequence of rows.
        reference: Takes some rows, in the kind of container that X is, and returns a label for
            each. None marks a reply that was unreadable. Copies of a row are asked once.
        agreement: The least share of rows that have the reference's answer.
        positive: For a filter, the label to find. `recall` and `precision` are then its least
            levels against the reference, and one that is left out is 1.
        delta: The allowed chance that the promise fails.
        cheap_answers: A cheap model's answer for each row, or None where it has none.
        cheap_confidence: A number for each row, on any scale: higher where that answer is surer.
        learn: Whether to train a local model on the reference's answers.
        text: The columns of running text. None finds them.
        embedding: MiniLM's name or a model's folder, to read text through it instead of words.
        calibration_size: How many more random rows to ask, so that `fit_router` can certify.
        journal: A file that keeps each answer at once. The same call then resumes from it.
        resume: A result for the same reference, whose answers are not paid for again.
        max_calls: Stop at so many rows asked, earlier runs included, without a certificate.
        batch_size: The most rows in one call of `reference`.
        progress: Gets a `Progress` after each such call.
        random_state: The seed of the sample. Trying several and keeping one voids the guarantee.

    >>> X = np.random.default_rng(0).normal(size=(5000, 2))
    >>> result = label(X, lambda rows: rows.sum(axis=1) > 0, agreement=0.95)
    >>> print(result.certificate)
    With 90% confidence, at least 95% of the 5,000 rows have the reference's answer.
    >>> bool(result.calls < 500)
    True
    """
    if not callable(reference):
        raise InputTypeError(
            "reference must be a function from rows to labels, such as model.predict; got a "
            f"{type(reference).__name__}."
        )
    if not isinstance(resume, Labelling | None):
        raise InputTypeError(f"resume must be a result of label; got a {type(resume).__name__}.")
    if random_state is None and (journal is not None or resume is not None):
        raise InputError("To resume with the same sample, `random_state` must be a number.")
    check_count("batch_size", batch_size, 1)
    if max_calls is not None:
        check_count("max_calls", max_calls)
    promise = make_promise(agreement, positive, recall, precision)
    columns = [text] if isinstance(text, str) else text
    seed = as_seed(random_state)
    settings = Settings(promise, delta, seed, learn, columns, embedding, calibration_size)

    X = as_rows(X)
    items = Items.from_contents(contents(X))
    cheap = _cheap(cheap_answers, cheap_confidence, items)
    run = Run(X, items, settings, has_cheap=cheap is not None)
    with open_journal(journal) as replies:
        if resume is not None:
            replies.add(resume.replies.items())
        labeller = FunctionLabeller(reference, X, items, replies, batch_size, max_calls, progress)
        result = run.label(labeller, cheap)
    if result.certificate is None:
        warnings.warn(f"Stopped at max_calls={max_calls}, so nothing is certified.", stacklevel=2)
    elif count := result.certificate.n_unreadable:
        warnings.warn(f"The reference gave no label for {count:,} of the rows.", stacklevel=2)
    return result


def _cheap(answers: ArrayLike | None, confidence: ArrayLike | None, items: Items) -> Cheap | None:
    """Check the cheap model's columns. An item takes those of its first row."""
    n_rows = len(items.of_row)
    if answers is None:
        if confidence is not None:
            raise InputError("`cheap_confidence` needs `cheap_answers`.")
        return None
    cells = as_labels("cheap_answers", answers, n_rows)[items.first]
    plain_labels("cheap_answers", (cell for cell in cells.tolist() if not is_missing(cell)))
    numbers = np.zeros(n_rows) if confidence is None else as_numbers("cheap_confidence", confidence)
    if numbers.shape != (n_rows,):
        raise InputError(
            f"cheap_confidence must have one number a row, {n_rows:,}; got shape {numbers.shape}."
        )
    return Cheap(cells, numbers[items.first])
