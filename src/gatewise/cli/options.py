"""Options that several commands share."""

from typing import Annotated

from cyclopts import Group, Parameter

from gatewise.io.tables import TableOptions

# Declare it as `table: TableFlags = None` and pass it on as `options=table`.
TableFlags = Annotated[
    TableOptions | None, Parameter(name="*", group=Group("Reading tables", sort_key=1))
]
