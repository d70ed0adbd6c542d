"""`gatewise purge`: deleting the text that a gateway has stored."""

from pathlib import Path

from gatewise.gateway import retention
from gatewise.gateway.config import read_config


def purge(config: Path, /, *, route: str | None = None, app: str | None = None) -> None:
    """Delete the requests and answers that a gateway has stored. Figures and certificates stay.

    Args:
        config: The gateway's TOML file. The gateway may be running.
        route: Only those of this route.
        app: Only those of this application.
    """
    count = retention.purge(read_config(config).ledger, route, app)
    print(f"Deleted the text of {count:,} requests and their answers.")
