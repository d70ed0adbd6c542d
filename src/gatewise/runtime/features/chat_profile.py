"""Which kinds of chat request training showed, and what a gate reads of one."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from hashlib import blake2b
from typing import Self

import msgspec
import numpy as np

from gatewise.runtime.features.chat import Chat
from gatewise.stats.arrays import Floats

# These traits vary freely if more than `FREE_SHARE` of the requests have a value of their own.
MAY_VARY = ("system", "tools", "schema")
FREE_SHARE = 0.1
MOST_FLAGS = 64
N_AMOUNTS = 6


class ChatProfile(msgspec.Struct, frozen=True, dict=True):
    """A trait's value is stored only as a hash, together with the trait's name.

    Attributes:
        categories: The values that training showed. Of a `free` trait, only those that repeat.
        flags: The most common of them that tell requests apart. Each is a feature of the gate.
        free: The traits that may take any value.
        required: The traits that no training request was without.
        unknown_fields: The fields that training requests had, and the reader does not know.
    """

    categories: tuple[str, ...]
    flags: tuple[str, ...]
    free: tuple[str, ...]
    required: tuple[str, ...]
    unknown_fields: tuple[str, ...]

    @classmethod
    def learn(cls, chats: Sequence[Chat]) -> Self:
        # That a request comes twice does not make its system prompt one that repeats.
        distinct = {(chat.content, *chat.traits.items()): chat for chat in chats}.values()
        counts = Counter(trait for chat in distinct for trait in chat.traits.items())
        singles = Counter(name for (name, _), count in counts.items() if count == 1)
        free = [name for name in MAY_VARY if singles[name] > FREE_SHARE * len(distinct)]
        kept = {
            _digest(name, value): count
            for (name, value), count in counts.most_common()
            if count > 1 or name not in free
        }
        flags = [digest for digest, count in kept.items() if 1 < count < len(distinct)]
        names = Counter(name for chat in distinct for name in chat.traits)
        return cls(
            tuple(sorted(kept)),
            tuple(flags[:MOST_FLAGS]),
            tuple(free),
            tuple(sorted(name for name, count in names.items() if count == len(distinct))),
            tuple(sorted({name for chat in chats for name in chat.unknown_fields})),
        )

    def covers(self, chat: Chat) -> bool:
        """Tell whether training showed each of the request's traits, and the lack of the others."""
        return (
            all(name in self.free or self._is_category(name, v) for name, v in chat.traits.items())
            and all(name in chat.traits for name in self.required)
            and chat.unknown_fields.issubset(self.unknown_fields)
        )

    def context(self, chat: Chat) -> str:
        """Return the other turns' text, and the system prompt's unless it is a category."""
        system = chat.traits.get("system")
        if system is None or self._is_category("system", system):
            return "\n".join(chat.others)
        return "\n".join([*chat.others, system])

    @property
    def n_features(self) -> int:
        return N_AMOUNTS + len(self.flags)

    def features(self, chats: Sequence[Chat]) -> Floats:
        """Return (requests, `n_features`): a few amounts, then 0 or 1 for each of the flags."""
        matrix = np.zeros((len(chats), self.n_features))
        for row, chat in zip(matrix, chats, strict=True):
            system = chat.traits.get("system", "")
            sizes = map(len, (chat.prompt, system, chat.others, chat.attachments))
            row[:N_AMOUNTS] = [*map(math.log1p, (*sizes, chat.max_tokens)), chat.temperature]
            for trait in chat.traits.items():
                if (position := self._flag_positions.get(_digest(*trait))) is not None:
                    row[position] = 1
        return matrix

    def _is_category(self, name: str, value: str) -> bool:
        return _digest(name, value) in self._category_set

    @cached_property
    def _category_set(self) -> frozenset[str]:
        return frozenset(self.categories)

    @cached_property
    def _flag_positions(self) -> dict[str, int]:
        return {digest: position for position, digest in enumerate(self.flags, N_AMOUNTS)}


def _digest(name: str, value: str) -> str:
    return blake2b(f"{name}={value}".encode("utf-8", "replace"), digest_size=8).hexdigest()
