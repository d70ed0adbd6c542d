"""Where a model is served, and on what terms."""

from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import parse_qs, urlsplit

from gatewise.core.checks import check_number
from gatewise.core.errors import InputError
from gatewise.gateway.prices import Price, Usage
from gatewise.gateway.protocols.base import ProtocolName

# How an answer's log-probabilities become one number: their mean, sum or least, or e to the mean.
Confidence = Literal["mean", "sum", "min", "probability", "none"]
ChatKind = Literal["system", "tools", "conversations", "settings"]
KeyHeader = Literal["authorization", "x-api-key", "api-key"]


@dataclass(frozen=True)
class Endpoint:
    """One model at one base URL. docs/gateway.md explains the settings.

    Attributes:
        name: What messages and figures call it.
        setting: How the user spells one of its settings, with {} for that setting's name.
    """

    name: str
    setting: str
    url: str
    model: str
    timeout: float
    key: str = field(default="", repr=False)
    key_header: KeyHeader | None = None
    price: Price | None = None
    protocols: tuple[ProtocolName, ...] = ()
    confidence: Confidence | None = None
    max_output: int = 4096
    logged_as: str | None = None

    def __post_init__(self) -> None:
        # The URL is not repeated, because the fault may be a secret in it.
        url, timeout = map(self.setting.format, ("url", "timeout"))
        try:
            parts = urlsplit(self.url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or " " in self.url or not self.url.isprintable():
            raise InputError(f"{url} must be a base URL such as https://HOST/v1.")
        query = parse_qs(parts.query, keep_blank_values=True)
        if "@" in parts.netloc or parts.fragment or query.keys() - {"api-version"}:
            raise InputError(
                f"{url} must hold no user, password or query but api-version. A key comes from "
                "the environment."
            )
        if not check_number(timeout, self.timeout):
            raise InputError(f"{timeout} must be above 0 seconds; got 0.")

    def speaks(self, protocol: ProtocolName) -> bool:
        return not self.protocols or protocol in self.protocols

    def cost_of(self, usage: Usage) -> float:
        return self.price.of(usage) if self.price else 0.0

    @property
    def title(self) -> str:
        """Its name at the start of a sentence."""
        return f"The {'' if self.name in ('surrogate', 'reference') else 'model '}{self.name}"
