"""The local model: rows are encoded once, and a classifier is fitted anew after each batch."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.linalg import solve
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.svm import LinearSVC

from gatewise.core.errors import InputError
from gatewise.runtime.features import frames
from gatewise.runtime.features.opaque import is_opaque
from gatewise.runtime.features.schema import Schema
from gatewise.runtime.programs.kernel import similarity
from gatewise.stats.arrays import Floats, Ints
from gatewise.training.fitting.linear import Standardised, fit_quietly
from gatewise.training.fitting.text import Corpus, EmbeddingSource

BLOCK = 4096
FEWEST_VECTOR_COLUMNS = 64  # a table of this many plain numbers is taken for an embedding
COLUMN_WEIGHT = 0.3  # of another column, beside a text's whole vector of length 1
PENALTY = 0.1
MOST_ROWS, MOST_KERNEL_ROWS = 50_000, 6000

# From features to (rows, classes) scores, whose differences read roughly as log-odds.
Scorer = Callable[[Any], Floats]


@dataclass(frozen=True)
class Learner:
    """The `features` of all items, and the kind of classifier that suits them.

    `most_rows` is how many labelled items it can learn from in reasonable time.
    """

    features: Any
    fit: Callable[[Any, Ints], Scorer]
    most_rows: int

    @classmethod
    def of(cls, X: Any, text: Sequence[str] | None, embedding: EmbeddingSource) -> Self:
        """Encode a table or a list of texts. `text` names the columns of text; None finds them."""
        table = frames.as_table(X)
        schema = Schema.infer(table, text, "text" if frames.is_flat_text(X) else None)
        rows = schema.read(table)
        if embedding is not None and not schema.text_positions:
            raise InputError("`embedding` is set, but no column holds text. Name it with `text`.")
        matrix = np.where(np.abs(rows.matrix) < 1e30, rows.matrix, np.nan)  # trees read float32
        if not schema.text_positions:
            if not schema.numeric or matrix.shape[1] < FEWEST_VECTOR_COLUMNS:
                return cls(matrix.astype(np.float32), _fit_forest, MOST_ROWS)
            design = Standardised(matrix, schema.n_levels).design / np.sqrt(matrix.shape[1])
            return cls(design.astype(np.float32), _fit_kernel, MOST_KERNEL_ROWS)

        features = Corpus.read(rows, embedding).vectors.astype(np.float32)
        if not schema.only_text:
            others = COLUMN_WEIGHT * Standardised(matrix, schema.n_levels).design
            parts = [sparse.csr_matrix(features), sparse.csr_matrix(others)]
            features = sparse.hstack(parts, format="csr", dtype=np.float32)
        if embedding is None:
            return cls(features, _fit_linear, MOST_ROWS)
        return cls(features, _fit_kernel, MOST_KERNEL_ROWS)

    def scores(self, labelled: Ints, classes: Ints, items: Ints) -> Iterator[tuple[Ints, Floats]]:
        """Learn the `classes`, numbered from 0, and yield blocks of `items` with their scores."""
        with warnings.catch_warnings():  # a first batch may hold nearly as many classes as rows
            warnings.filterwarnings("ignore", "The number of unique classes")
            scorer = self.fit(self.features[labelled], classes)
        for start in range(0, len(items), BLOCK):
            block = items[start : start + BLOCK]
            yield block, scorer(self.features[block])


def readable(X: Any, has_cheap: bool) -> Any | None:
    """Return X as text or a table, or None if it holds images or other objects.

    A flat list of numbers is one column, unless there are cheap answers: then it is taken for ids.
    """
    if is_opaque(X):
        return None
    is_flat = len(X.shape) == 1 if hasattr(X, "shape") else not np.ndim(X[0])
    if not is_flat or frames.is_flat_text(X):
        return X
    return None if has_cheap else np.asarray(X)[:, None]


def _fit_linear(features: Any, classes: Ints) -> Scorer:
    """A support vector machine, on those terms that the labelled rows have."""
    terms = np.unique(features.indices)
    if not len(terms):
        return lambda rows: np.zeros((rows.shape[0], classes.max() + 1))
    model = LinearSVC(dual=True, tol=0.01, random_state=0)
    fit_quietly(model, features[:, terms], classes)
    weights, base = model.coef_.T, model.intercept_
    if len(base) == 1:
        weights, base = weights * [-1, 1], base * [-1, 1]
    weights = np.ascontiguousarray(weights, np.float32)
    return lambda rows: 4 * (rows[:, terms] @ weights + base)


def _fit_kernel(features: Any, classes: Ints) -> Scorer:
    """Ridge regression on the classes with a Gaussian kernel, for vectors of about length 1."""

    def dense(rows: Any) -> Floats:
        return np.asarray(rows.toarray() if sparse.issparse(rows) else rows)

    known, goals = dense(features), np.eye(classes.max() + 1)[classes]
    gram, base = similarity(known, known).astype(np.float64), goals.mean(axis=0)
    gram[np.diag_indices_from(gram)] += PENALTY
    weights = solve(gram, goals - base, assume_a="pos", overwrite_a=True).astype(np.float32)
    return lambda rows: 10 * (similarity(dense(rows), known) @ weights + base)


def _fit_forest(features: Floats, classes: Ints) -> Scorer:
    n_trees = int(np.clip(20_000_000 // (len(classes) * (classes.max() + 1)), 8, 60))
    forest = ExtraTreesClassifier(n_trees, max_features=0.5, random_state=0)
    fit_quietly(forest, features, classes)
    return lambda rows: 2.5 * np.log(forest.predict_proba(rows) + 0.05)
