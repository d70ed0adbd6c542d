"""How a server is set up."""

from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from gatewise.core.checks import check_count, check_number
from gatewise.core.errors import InputError
from gatewise.monitor.supervisor import MonitorSettings

MAX_ROWS = 10_000

Side = Literal["surrogate", "reference"]
ChatKind = Literal["tools", "conversations", "settings"]


@dataclass(frozen=True)
class Endpoint:
    """An OpenAI-compatible upstream: its base URL, the model to ask for, and its key."""

    side: Side
    url: str
    model: str
    timeout: float
    key: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        # The URL is not repeated, because the fault may be a secret in it.
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise InputError(f"`{self.side}_url` must be a base URL such as https://HOST/v1.")
        variable = f"GATEWISE_{self.side.upper()}_KEY"
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise InputError(
                f"`{self.side}_url` must hold no user, password or query. Put a key in {variable}."
            )
        check_secret(variable, self.key)
        if not check_number(f"`{self.side}_timeout`", self.timeout):
            raise InputError(f"`{self.side}_timeout` must be above 0 seconds; got 0.")


@dataclass(frozen=True)
class ChatSettings:
    """`also_route` are the kinds of request, besides single prompts, that calibration covered."""

    surrogate: Endpoint
    reference: Endpoint
    also_route: tuple[ChatKind, ...] = ()


@dataclass(frozen=True)
class Settings:
    """`files` are a router, prediction sets, or one of each."""

    files: tuple[Path, ...]
    ledger: Path
    monitor: MonitorSettings = field(default_factory=MonitorSettings)
    review_budget: float | None = None
    store_inputs: bool = False
    keep_days: float = 30.0
    keep_rows: int = 10_000_000
    keep_bytes: int = 10_000_000_000
    host: str = "127.0.0.1"
    port: int = 8000
    max_body: int = 16_000_000
    token: str = field(default="", repr=False)
    chat: ChatSettings | None = None

    def __post_init__(self) -> None:
        if not check_number("`keep_days`", self.keep_days):
            raise InputError("`keep_days` must be above 0, since feedback needs its decision.")
        check_count("`keep_rows`", self.keep_rows, least=1)
        check_count("`keep_bytes`", self.keep_bytes, least=1_000_000)
        check_count("`max_body`", self.max_body, least=1)
        check_number("`port`", self.port, 65_535)
        check_secret("GATEWISE_TOKEN", self.token)
        if self.review_budget is not None:
            check_number("`review_budget` (0.05 means 5%)", self.review_budget, 1)
        if not self.token and not is_loopback(self.host):
            raise InputError(
                f"`host` {self.host!r} is not a loopback address, so others could use the server. "
                "Set GATEWISE_TOKEN to a long random secret, which clients then send as their key."
            )


def default_ledger(model: Path) -> Path:
    """Return where the ledger of a served file lies unless the user says otherwise."""
    return model.with_suffix(".ledger")


def is_loopback(host: str) -> bool:
    """Tell whether a name or address can only mean this machine."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_secret(variable: str, secret: str) -> None:
    """Refuse what a header cannot carry. An HTTP library would quote it in its complaint."""
    if not all("!" <= character <= "~" for character in secret):
        raise InputError(f"{variable} must be printable ASCII without spaces.")
