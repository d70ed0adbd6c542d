"""`gatewise pairs`: judged answers, for a person to check the judge."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from gatewise.core.checks import check_choice, check_count
from gatewise.gateway.config import read_config
from gatewise.gateway.figures.wording import pair
from gatewise.gateway.ledger import GatewayLedger


def pairs(
    config: Path,
    /,
    *,
    count: int = 10,
    route: str | None = None,
    app: str | None = None,
    worse: Annotated[bool, Parameter(negative="")] = False,
) -> None:
    """Print a random few of a gateway's judged comparisons, to check the judge.

    Args:
        config: The gateway's TOML file. The gateway may be running.
        count: How many to print.
        route: Only those of this route.
        app: Only those of this application.
        worse: Only those in which a cheap answer was judged worse.
    """
    checked = read_config(config)
    if route is not None:
        check_choice("`route`", route, checked.routes)
    with closing(GatewayLedger(checked.ledger, write=False)) as ledger, ledger.transaction():
        rows = ledger.judged_sample(check_count("`count`", count, 1), route, app, worse)
    print("\n\n".join("\n".join(pair(row)) for row in rows) or "There is no such comparison.")
