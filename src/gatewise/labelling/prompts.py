"""Putting a row to a language model, and reading a label from its reply."""

import re
from collections.abc import Mapping, Sequence
from string import Formatter

from gatewise.core.checks import listed
from gatewise.core.errors import InputError
from gatewise.core.labels import LabelIndex, spelling

_THOUGHTS = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
_DECORATION = " \t\r\n\"'`*.“”‘’"  # noqa: RUF001


class Template:
    """Text with `{column}` for each cell. Cells are inserted as they are, braces and all.

    >>> Template("Is {name} a {{fruit}}?").fill({"name": "{name.__class__}"})
    'Is {name.__class__} a {fruit}?'
    """

    def __init__(self, text: str) -> None:
        advice = "Write {name} for a column, and {{ and }} for braces."
        try:
            parsed = list(Formatter().parse(text))
        except ValueError as error:
            raise InputError(f"`prompt` is no template: {error}. {advice}") from None
        for _, name, format_spec, conversion in parsed:
            if name == "" or format_spec or conversion:
                raise InputError(f"`prompt` has braces that hold no column's name. {advice}")
        self._pieces = [(literal, name) for literal, name, *_ in parsed]
        self.columns = list(dict.fromkeys(name for _, name in self._pieces if name is not None))
        if not self.columns:
            raise InputError(f"`prompt` names no column, so all rows would be alike. {advice}")

    def fill(self, row: Mapping[str, str]) -> str:
        return "".join(text if name is None else text + row[name] for text, name in self._pieces)


class AllowedLabels:
    """The labels that a model may answer. With none, any text is an answer.

    >>> allowed = AllowedLabels(["spam", "not spam"])
    >>> allowed.read("**Not spam.**"), allowed.read("It is not spam")
    ('not spam', None)
    """

    def __init__(self, labels: Sequence[str]) -> None:
        spelled = {spelling(label) for label in labels}
        if len(labels) == 1 or len(spelled) < len(labels) or "" in spelled:
            raise InputError(f"`labels` must be two or more different ones; got {listed(labels)}.")
        self.labels, self._index = list(labels), LabelIndex(labels, ignore_case=True)

    @property
    def instruction(self) -> str:
        if not self.labels:
            return "Reply with the answer alone."
        return "\n".join(
            ["Reply with exactly one of these labels, and nothing else:", *self.labels]
        )

    def read(self, reply: str) -> str | None:
        """Return the label that the whole reply is, but for letter case, quotes and emphasis."""
        text = _THOUGHTS.sub("", reply).strip()
        if not self.labels:
            return text or None
        positions = (self._index[each] for each in (text, _undecorated(text)))
        return next((self.labels[position] for position in positions if position >= 0), None)


def _undecorated(text: str) -> str:
    """A point at the start stays, since .5 is not 5."""
    return text.rstrip(_DECORATION).lstrip(_DECORATION.replace(".", ""))
