"""Text features that need no download: hashed words and word pairs, and a few counts.

The tokens and their hash are part of the file format.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from gatewise.runtime.jit import inlined, kernel
from gatewise.stats.arrays import Array, Floats, Ints, Ints32

BITS = 20
N_COUNTS = 4
MOST_TERMS = 200_000

_FNV_START, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_SPREAD = np.uint64(0x9E3779B97F4A7C15)
_CONTEXT_MARK = 0xFF  # no UTF-8 has this byte


class Tokens(NamedTuple):
    """Text i has the distinct terms `buckets[starts[i]:starts[i + 1]]`. `counts` are the logarithms
    of its numbers of words, digits, signs and lines."""

    buckets: Ints32
    starts: Ints
    counts: Floats


def tokenise(texts: Sequence[str], contexts: Sequence[str] = ()) -> Tokens:
    """Split texts into lower-case words and single signs, and hash each and each pair.

    A word in a text's context is another term than the same word in the text itself.
    """
    encoded = [text.lower().encode("utf-8", "replace") for text in texts]
    for index, context in enumerate(contexts):
        encoded[index] += bytes([_CONTEXT_MARK]) + context.lower().encode("utf-8", "replace")
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
    return Tokens(*_tokenise(np.frombuffer(b"".join(encoded), np.uint8), lengths))


class Words(msgspec.Struct, frozen=True, eq=False, dict=True, tag=True):
    """The terms that occurred in two training texts or more, and their inverse frequencies.

    A text's vector holds `idf` for each term that it has, scaled to length 1.
    """

    buckets: Ints32
    idf: Floats

    def __post_init__(self) -> None:
        in_range = ((self.buckets >= 0) & (self.buckets < 2**BITS)).all()
        if self.buckets.shape != (self.idf.size,) or self.idf.ndim != 1 or not in_range:
            raise ValueError("The vocabulary is malformed.")

    @classmethod
    def learn(cls, tokens: Tokens) -> Self:
        frequency = np.bincount(tokens.buckets, minlength=2**BITS)
        common = np.argsort(-frequency, kind="stable")[:MOST_TERMS]
        kept = np.sort(common[frequency[common] >= min(2, frequency.max())])
        return cls(kept.astype(np.int32), 1 + np.log(len(tokens.starts) / (1 + frequency[kept])))

    @property
    def n_terms(self) -> int:
        return len(self.buckets)

    @cached_property
    def _term_of_bucket(self) -> Ints32:
        terms = np.full(2**BITS, -1, np.int32)
        terms[self.buckets] = np.arange(self.n_terms)
        return terms

    def vectors(self, texts: Sequence[str], tokens: Tokens) -> Any:
        """Return a sparse matrix of (texts, terms)."""
        from scipy.sparse import csr_matrix

        parts = _vectors(tokens.buckets, tokens.starts, self._term_of_bucket, self.idf)
        return csr_matrix(parts, shape=(len(texts), self.n_terms))

    def project(self, texts: Sequence[str], tokens: Tokens, weights: Floats) -> Floats:
        """Return `vectors @ weights`."""
        parts = _vectors(tokens.buckets, tokens.starts, self._term_of_bucket, self.idf)
        return _product(*parts, weights)


@inlined
def _add_term(code: np.uint64, seen: Array, buckets: Array, n_terms: int) -> int:
    """Append the term's bucket unless the text had it. `seen` is an open-addressed set."""
    bucket = np.int64((code * _SPREAD) >> np.uint64(64 - BITS))
    slot = bucket & (len(seen) - 1)
    while seen[slot] >= 0:
        if seen[slot] == bucket:
            return n_terms
        slot = (slot + 1) & (len(seen) - 1)
    seen[slot] = buckets[n_terms] = bucket
    return n_terms + 1


@inlined
def _is_letter(byte: int) -> bool:
    """ASCII letters and digits, and the bytes of alphabets up to U+1FFF."""
    return 97 <= byte <= 122 or 48 <= byte <= 57 or 0x80 <= byte < 0xE2


@kernel
def _tokenise(data: Array, lengths: Ints) -> tuple[Ints32, Ints, Floats]:
    buckets = np.empty(2 * len(data), np.int32)  # pages that stay untouched cost nothing
    starts, counts = np.zeros(len(lengths) + 1, np.int64), np.empty((len(lengths), N_COUNTS))
    at = n_terms = 0
    for text, length in enumerate(lengths):
        size = 16
        while size <= min(2 * length, 2**BITS):
            size *= 2
        seen, end, previous = np.full(size, -1, np.int32), at + length, np.uint64(0)
        words = digits = signs = lines = 0
        seed = _FNV_START
        while at < end:
            first, code = data[at], seed
            if first == _CONTEXT_MARK:
                seed, previous = _SPREAD, np.uint64(0)
            if first <= 32 or first == _CONTEXT_MARK:
                lines += first == 10
                at += 1
                continue
            is_word = _is_letter(first)
            # A sign is one character; so is each of the scripts that set no spaces, like Chinese.
            last = end if is_word else min(at + (1 if first < 0x80 else 3 + (first >= 0xF0)), end)
            while at < last and (not is_word or _is_letter(data[at])):
                digits += 48 <= data[at] <= 57
                code = (code ^ np.uint64(data[at])) * _FNV_PRIME
                at += 1
            words, signs = words + is_word, signs + (not is_word)
            n_terms = _add_term(code, seen, buckets, n_terms)
            n_terms = _add_term((previous * _SPREAD + code) * _FNV_PRIME, seen, buckets, n_terms)
            previous = code
        starts[text + 1] = n_terms
        for index, count in enumerate((words, digits, signs, lines)):
            counts[text, index] = np.log1p(count)
    return buckets[:n_terms], starts, counts


@kernel
def _vectors(
    buckets: Ints32, starts: Ints, term_of: Ints32, idf: Floats
) -> tuple[Floats, Ints32, Ints]:
    values, terms = np.empty(len(buckets)), np.empty(len(buckets), np.int32)
    kept, n_kept = np.zeros(len(starts), np.int64), 0
    for text in range(len(starts) - 1):
        squares = 0.0
        for bucket in buckets[starts[text] : starts[text + 1]]:
            term = term_of[bucket]
            if term >= 0:
                terms[n_kept], values[n_kept] = term, idf[term]
                squares += idf[term] ** 2
                n_kept += 1
        for index in range(kept[text], n_kept):
            values[index] /= np.sqrt(squares)
        kept[text + 1] = n_kept
    return values[:n_kept], terms[:n_kept], kept


@kernel
def _product(values: Floats, terms: Ints32, starts: Ints, weights: Floats) -> Floats:
    sums = np.zeros((len(starts) - 1, weights.shape[1]))
    for text in range(len(sums)):
        for index in range(starts[text], starts[text + 1]):
            for output in range(weights.shape[1]):
                sums[text, output] += values[index] * weights[terms[index], output]
    return sums
