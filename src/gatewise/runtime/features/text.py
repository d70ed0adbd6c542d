"""The features that a model draws from a row's text."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from gatewise.runtime.features.embedding import Embedding
from gatewise.runtime.features.schema import Rows, Schema
from gatewise.runtime.features.words import N_COUNTS, Tokens, Words, tokenise
from gatewise.stats.arrays import Floats

BLOCK = 2048


class RowText(NamedTuple):
    """The text of some rows. `counts` are the tokens' counts, then the features of any requests."""

    texts: list[str]
    tokens: Tokens
    counts: Floats


def read_text(rows: Rows) -> RowText:
    """Gather the rows' text columns. Of a request the prompt comes first, and its context after."""
    prompts, contexts, features = [], [], []
    for position in rows.schema.text_positions:
        if (profile := rows.schema.columns[position].chat) is None:
            prompts.append(rows.texts(position))
            continue
        chats = rows.chats(position)
        prompts.append([chat.prompt for chat in chats])
        contexts.append([profile.context(chat) for chat in chats])
        features.append(profile.features(chats))
    tokens = tokenise(_lines(prompts), _lines(contexts))
    counts = np.concatenate([tokens.counts, *features], axis=1) if features else tokens.counts
    return RowText(_lines(prompts + contexts), tokens, counts)


def contents(rows: Rows) -> list[str]:
    """Return all of each row's text, by which its copies are recognised."""
    return _lines(
        [
            rows.texts(position)
            if rows.schema.columns[position].chat is None
            else [chat.content for chat in rows.chats(position)]
            for position in rows.schema.text_positions
        ]
    )


def _lines(columns: Sequence[list[str]]) -> list[str]:
    """Join columns of text, so that each makes a line of a row's text."""
    return columns[0] if len(columns) == 1 else list(map("\n".join, zip(*columns, strict=True)))


class TextFeatures(msgspec.Struct, frozen=True, eq=False):
    """Extends a row by its text's counts, then by the text's vector times `weights`, or by an
    embedding itself if there are no weights."""

    encoder: Words | Embedding
    weights: Floats | None

    def __post_init__(self) -> None:
        if self.weights is None and isinstance(self.encoder, Embedding):
            return
        if self.weights is None or self.weights.shape[:-1] != (self.encoder.n_terms,):
            raise ValueError("The text weights do not fit the vocabulary.")

    def n_added(self, schema: Schema) -> int:
        n_drawn = self.encoder.n_terms if self.weights is None else self.weights.shape[1]
        return N_COUNTS + schema.n_chat_features + n_drawn

    def extend(self, rows: Rows) -> Floats:
        """Return the matrix of `rows` with `n_added` more columns."""
        if len(rows) > BLOCK:
            blocks = (rows[start : start + BLOCK] for start in range(0, len(rows), BLOCK))
            return np.concatenate([self.extend(block) for block in blocks])
        texts, tokens, counts = read_text(rows)
        if self.weights is None:
            drawn = self.encoder.vectors(texts, tokens)
        else:
            drawn = self.encoder.project(texts, tokens, self.weights)
        return np.concatenate([rows.matrix, counts, drawn], axis=1)
