"""`gatewise gateway`: LLM traffic through routes that certify themselves."""

import asyncio
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from gatewise.cli.serve import require_extra
from gatewise.core.errors import InputError
from gatewise.gateway.config import read_config
from gatewise.serve.settings import Access, secret


def gateway(
    config: Path | None = None,
    /,
    *,
    host: str = Access.host,
    port: int | None = None,
    max_body: int = 64_000_000,
    demo: Annotated[bool, Parameter(negative="")] = False,
) -> None:
    """Route LLM traffic to cheap models, as far as it can certify that by itself.

    Args:
        config: The TOML file with the models and the routes.
        host: The address to listen on. Any but loopback needs a token in GATEWISE_TOKEN.
        port: The port to listen on: 8000 if left out, and a free one for 0 or the demo.
        max_body: The largest request, in bytes.
        demo: Show the whole cycle in a minute on stand-in models, without a file.
    """
    require_extra("The gateway")
    if demo == (config is not None):
        raise InputError("Name the gateway's TOML file, or else pass --demo.")
    if config is None:
        from gatewise.gateway.demo.cycle import show

        asyncio.run(show(port or 0))
        return
    checked = read_config(config)
    access = Access(host, Access.port if port is None else port, max_body, secret("GATEWISE_TOKEN"))
    from gatewise.gateway.http.app import run

    run(checked, access)
