"""Learning from text: the encoder, and linear models on its vectors."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from gatewise.runtime.features.embedding import Embedding
from gatewise.runtime.features.schema import Rows
from gatewise.runtime.features.text import TextFeatures, read_text
from gatewise.runtime.features.words import Words
from gatewise.runtime.programs.linear import Linear
from gatewise.stats.arrays import Array, Floats, Ints
from gatewise.training.fitting.linear import Standardised, fit_quietly

EmbeddingSource = str | PathLike[str] | None

MOST_CHARACTERS = 60_000_000
MOST_ROWS = 100_000
N_FOLDS = 5


@dataclass(frozen=True)
class Corpus:
    """The text of the training rows, encoded once. `counts` are as `read_text` gives them."""

    encoder: Words | Embedding
    vectors: Any
    counts: Floats

    @classmethod
    def read(cls, rows: Rows, embedding: EmbeddingSource) -> "Corpus":
        texts, tokens, counts = read_text(rows)
        encoder = Words.learn(tokens) if embedding is None else Embedding.open(embedding)
        return cls(encoder, encoder.vectors(texts, tokens), counts)

    def __getitem__(self, rows: Array) -> "Corpus":
        return Corpus(self.encoder, self.vectors[rows], self.counts[rows])


def most_rows(rows: Rows) -> int:
    """Return how many of these rows to train on, so that memory stays modest."""
    if not rows.schema.text_positions:
        return len(rows)
    lengths = np.expm1(np.nan_to_num(rows.matrix[:, rows.schema.text_positions])).sum(axis=1)
    return int(min(MOST_ROWS, MOST_CHARACTERS / (lengths.mean() + 1) + 100))


def fit_cues(corpus: Corpus, targets: Floats, ranks: Ints) -> tuple[TextFeatures, Floats]:
    """Regress each of the (rows, k) `targets` on the text, for a second model to read.

    Also return what that adds to the training rows. Their cues are out of fold, like a new row's.
    """
    targets = (targets - targets.mean(axis=0)) / np.maximum(targets.std(axis=0), 1e-12)

    def weights(rows: Array) -> Floats:
        penalty = 8.0 if isinstance(corpus.encoder, Words) else 4.0
        ridge = Ridge(penalty, solver="sparse_cg", tol=1e-3, fit_intercept=False)
        coef = fit_quietly(ridge, corpus.vectors[rows], targets[rows]).coef_
        return np.ascontiguousarray(np.atleast_2d(coef).T)

    cues = np.zeros(targets.shape)
    for held in (ranks % N_FOLDS == fold for fold in range(N_FOLDS)):
        if held.any() and not held.all():
            cues[held] = corpus.vectors[held] @ weights(~held)
    text = TextFeatures(corpus.encoder, weights(np.ones(len(ranks), bool)))
    return text, np.hstack([corpus.counts, cues])


def fit_text_linear(
    rows: Rows, corpus: Corpus, target: Array, classify: bool
) -> tuple[TextFeatures, Linear]:
    """Fit one linear model on the text and the other columns together."""
    others = Standardised(
        np.hstack([rows.matrix, corpus.counts]), rows.schema.n_levels + [0] * corpus.counts.shape[1]
    )
    shrink = 0.3  # a text's whole vector has length 1, and one column should not outweigh it
    design = sparse.hstack(
        [sparse.csr_matrix(corpus.vectors), sparse.csr_matrix(others.design * shrink)]
    )
    model = fit_quietly(LinearSVC(random_state=0) if classify else Ridge(), design.tocsr(), target)
    sharpness = 4.0 if classify else 1.0  # makes margins read roughly as log-odds
    weights, intercept = sharpness * np.atleast_2d(model.coef_).T, sharpness * model.intercept_
    n_terms, n_outputs = corpus.encoder.n_terms, weights.shape[1]
    head = others.program(shrink * weights[n_terms:], intercept, classify)
    passing_on = Linear(
        np.append(head.n_levels, np.zeros(n_outputs, np.int64)),
        np.append(head.fill, np.zeros(n_outputs)),
        np.vstack([head.weights, np.eye(n_outputs)]),
        head.base,
        head.link,
    )
    return TextFeatures(corpus.encoder, np.ascontiguousarray(weights[:n_terms])), passing_on
