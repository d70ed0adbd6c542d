"""How a server is set up."""

import os
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import Any, Protocol

from gatewise.core.checks import check_count, check_number
from gatewise.core.errors import InputError
from gatewise.monitor.supervisor import MonitorSettings

MAX_ROWS = 10_000


class ChatProxy(Protocol):
    """What the gateway's code adds to a server."""

    def check(self, policy: Any) -> None:
        """Refuse a policy that its upstreams cannot serve."""

    def handlers(self, service: Any) -> list[Any]: ...

    async def close(self) -> None: ...


@dataclass(frozen=True)
class Access:
    """Where a server listens, and what it takes from whom."""

    host: str = "127.0.0.1"
    port: int = 8000
    max_body: int = 16_000_000
    token: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        check_count("`max_body`", self.max_body, least=1)
        check_number("`port`", self.port, 65_535)
        if not self.token and not is_loopback(self.host):
            raise InputError(
                f"`host` {self.host!r} is not a loopback address, so others could use the server. "
                "Set GATEWISE_TOKEN to a long random secret, which clients then send as their key."
            )


@dataclass(frozen=True)
class Settings:
    """`files` are a router, prediction sets or intervals, or one of each."""

    files: tuple[Path, ...]
    ledger: Path
    monitor: MonitorSettings = field(default_factory=MonitorSettings)
    review_budget: float | None = None
    store_inputs: bool = False
    keep_days: float = 30.0
    keep_rows: int = 10_000_000
    keep_bytes: int = 10_000_000_000
    access: Access = field(default_factory=Access)
    chat: ChatProxy | None = None

    def __post_init__(self) -> None:
        if not check_number("`keep_days`", self.keep_days):
            raise InputError("`keep_days` must be above 0, since feedback needs its decision.")
        check_count("`keep_rows`", self.keep_rows, least=1)
        check_count("`keep_bytes`", self.keep_bytes, least=1_000_000)
        if self.review_budget is not None:
            check_number("`review_budget` (0.05 means 5%)", self.review_budget, 1)


def default_ledger(model: Path) -> Path:
    """Return where the ledger of a served file lies unless the user says otherwise."""
    return model.with_suffix(".ledger")


def is_loopback(host: str) -> bool:
    """Tell whether a name or address can only mean this machine."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def secret(variable: str) -> str:
    """Return a key or token from the environment, or "" if it is not set."""
    value = os.environ.get(variable, "").strip()
    if not all("!" <= character <= "~" for character in value):  # an HTTP library would quote it
        raise InputError(f"{variable} must be printable ASCII without spaces.")
    return value
