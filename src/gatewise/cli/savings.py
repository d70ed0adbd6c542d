"""`gatewise savings`: what a gateway has spent and saved."""

from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from gatewise.gateway.config import read_config
from gatewise.gateway.figures.status import read_status
from gatewise.gateway.figures.wording import summary


def savings(config: Path, /, *, json: Annotated[bool, Parameter(negative="")] = False) -> None:
    """Show what a gateway has spent and saved, and what became of the quality.

    Args:
        config: The gateway's TOML file. The gateway may be running.
        json: Print the figures as JSON.
    """
    status = read_status(read_config(config))
    print(msgspec.json.encode(status).decode() if json else "\n".join(summary(status)))
