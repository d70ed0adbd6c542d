"""Labelling on files: reading the rows as prompts and as features, and the table of labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from gatewise.core.errors import InputError
from gatewise.io.required import check_filled
from gatewise.io.tables import Kind, TableOptions, read_table
from gatewise.labelling.items import Items
from gatewise.labelling.labellers import Labeller
from gatewise.labelling.prompts import AllowedLabels, Template
from gatewise.labelling.result import Labelling
from gatewise.labelling.run import Cheap

OUTPUT_COLUMNS = ("label", "labelled_by", "unreadable_reply")
MOST_CATEGORIES = 100  # a column with more different strings is read as text


@dataclass(frozen=True)
class Questions:
    """A file's rows as prompts. `cells` are as they were typed, and equal prompts are one item."""

    template: Template
    allowed: AllowedLabels
    cells: pl.DataFrame
    items: Items

    def prompt(self, item: int) -> str:
        return self.template.fill(self.cells.row(int(self.items.first[item]), named=True))


@dataclass(frozen=True)
class LabelFile:
    """The `questions` of a table, its `ids`, and the prompt's columns as `features`, of which those
    named in `text` hold text."""

    path: Path
    options: TableOptions | None
    questions: Questions
    ids: pl.DataFrame
    features: pl.DataFrame
    text: list[str]

    @classmethod
    def read(
        cls,
        path: Path,
        template: Template,
        allowed: AllowedLabels,
        ids: Sequence[str],
        options: TableOptions | None,
    ) -> Self:
        if clash := set(ids) & set(OUTPUT_COLUMNS):
            raise InputError(f"The id column cannot be called {min(clash)!r}, as an output is.")
        names = template.columns
        as_typed = check_filled(path, _read(path, [*ids, *names], "text", options), ())
        cells = as_typed.select(as_typed[name].fill_null("") for name in names)
        if empty := [column.name for column in cells if (column == "").all()]:
            raise InputError(f"{path}: column {empty[0]!r} of the `prompt` is empty in every row.")
        items = Items.from_contents(map(template.fill, cells.iter_rows(named=True)))
        questions = Questions(template, allowed, cells, items)
        kept = pl.DataFrame([as_typed[name] for name in dict.fromkeys(ids)])
        if len(names) == 1:
            return cls(path, options, questions, kept, cells, names)
        features = _read(path, names, "infer", options)
        text = [c.name for c in features if c.dtype == pl.String and c.n_unique() > MOST_CATEGORIES]
        return cls(path, options, questions, kept, features, text)

    def cheap_from_columns(self, answers: str, confidence: str | None) -> Cheap:
        """Read a cheap model's answers. One that is no allowed label counts as none."""
        first, allowed = self.questions.items.first, self.questions.allowed
        cells = _read(self.path, [answers], "text", self.options)[answers].fill_null("")[first]
        labels = {cell: allowed.read(cell) for cell in cells.unique()}
        if not any(labels.values()):
            raise InputError(f"{self.path}: column {answers!r} holds none of the `labels`.")
        numbers = np.zeros(len(first))
        if confidence is not None:
            column = _read(self.path, [confidence], "number", self.options)[confidence]
            numbers = column.to_numpy()[first]
        return Cheap(np.array([labels[cell] for cell in cells], dtype=object), numbers)

    def output(self, result: Labelling, reference: Labeller) -> pl.DataFrame:
        """Return the ids, and for each row its label, who gave it, and any unreadable reply."""
        replies = np.full(len(result.labels), None)
        for row in np.flatnonzero(result.unreadable):
            reply = reference.reply_about(self.questions.items.of_row[row])
            replies[row] = reply and reply.text
        columns = zip(OUTPUT_COLUMNS, (result.labels, result.labelled_by, replies), strict=True)
        labels = [pl.Series(name, cells.tolist(), pl.String) for name, cells in columns]
        return pl.DataFrame([*self.ids, *labels])


def _read(
    path: Path, names: Sequence[str], kind: Kind, options: TableOptions | None
) -> pl.DataFrame:
    return read_table(path, dict.fromkeys(names, kind), others="skip", options=options)
