"""Options that several commands share."""

from typing import Annotated

from cyclopts import Group, Parameter

from gatewise.io.tables import TableOptions


def flag_group(title: str, order: float) -> Parameter:
    """Make a dataclass's fields a command's own flags, under a heading in its help."""
    return Parameter(name="*", group=Group(title, sort_key=order))


# Declare it as `table: TableFlags = None` and pass it on as `options=table`.
TableFlags = Annotated[TableOptions | None, flag_group("Reading tables", 1)]
