"""Options that several commands share."""

from typing import Annotated

from cyclopts import Group, Parameter

from gatewise.io.tables import TableOptions

# Declare it as `table: TableFlags = None` and pass it on as `options=table`.
TableFlags = Annotated[
    TableOptions | None,
    Parameter(name="*", negative=(), show_default=False, group=Group("Reading tables", sort_key=1)),
]
