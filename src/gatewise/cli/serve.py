"""`gatewise serve`: a .gw file behind HTTP, with its ledger."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from gatewise.cli.options import flag_group
from gatewise.core.errors import InputError, MissingExtraError
from gatewise.gateway.upstream.endpoint import ChatKind, Confidence, Endpoint
from gatewise.monitor.detector import PATIENCE
from gatewise.monitor.supervisor import AUDIT_RATE, MAX_WAIT, MonitorSettings
from gatewise.serve.settings import Access, Settings, default_ledger, secret

_EXTRA = ("aiohttp", "jsonschema", "litestar", "prometheus_client", "uvicorn")


@dataclass(frozen=True)
class MonitorOptions:
    """How the guarantee is watched.

    Args:
        audit_rate: The share of requests that are audited.
        patience: The least mean number of labels before a false alarm.
        max_wait: How long to wait for an audit's label, in seconds. The audit is skipped once a
            label arrives for a request that much newer.
        recalibration_rows: How many audits a recalibration takes; by default 100/alpha a
            group, or for other promises as many as calibrated it.
    """

    audit_rate: float = AUDIT_RATE
    patience: float = PATIENCE
    max_wait: float = MAX_WAIT
    recalibration_rows: int | None = None


@dataclass(frozen=True)
class ChatOptions:
    """The upstreams of the chat proxy.

    Args:
        surrogate_url: The cheap upstream's base URL. Its key comes from GATEWISE_SURROGATE_KEY.
        surrogate_model: The model to ask it for.
        surrogate_timeout: The seconds it may take to answer, or between two parts of a stream.
        surrogate_logged_as: Its name in the router's log, if it is the same model by another name.
        surrogate_confidence: For a cascade, how the log made a confidence from log-probabilities.
        reference_url: The expensive upstream's base URL. Its key comes from GATEWISE_REFERENCE_KEY.
        reference_model: The model to ask it for.
        reference_timeout: The seconds it may take to answer, or between two parts of a stream.
        reference_logged_as: Its name in the router's log, if it is the same model by another name.
        also_route: A kind of request that calibration covered, besides single prompts. May be
            repeated.
    """

    surrogate_url: str | None = None
    surrogate_model: str | None = None
    surrogate_timeout: float = 60.0
    surrogate_logged_as: str | None = None
    surrogate_confidence: Confidence | None = None
    reference_url: str | None = None
    reference_model: str | None = None
    reference_timeout: float = 600.0
    reference_logged_as: str | None = None
    also_route: Annotated[tuple[ChatKind, ...], Parameter(negative="")] = ()

    def endpoint(self, side: str) -> Endpoint:
        url, model, timeout = (getattr(self, f"{side}_{x}") for x in ("url", "model", "timeout"))
        if not url or not model:
            raise InputError(
                f"The chat proxy needs --{side}-url and --{side}-model. It has no default upstream."
            )
        return Endpoint(
            side,
            f"`{side}_{{}}`",
            url,
            model,
            timeout,
            secret(f"GATEWISE_{side.upper()}_KEY"),
            confidence=self.surrogate_confidence,
            logged_as=getattr(self, f"{side}_logged_as"),
        )


_LEDGER = Group("Ledger", sort_key=0.2)


def serve(
    model: Path,
    /,
    *,
    sets: Path | None = None,
    review_budget: float | None = None,
    host: str = Access.host,
    port: int = Access.port,
    max_body: int = Access.max_body,
    monitor: Annotated[MonitorOptions | None, flag_group("Monitor", 0.1)] = None,
    ledger: Annotated[Path | None, Parameter(group=_LEDGER)] = None,
    keep_days: Annotated[float, Parameter(group=_LEDGER)] = Settings.keep_days,
    keep_rows: Annotated[int, Parameter(group=_LEDGER)] = Settings.keep_rows,
    keep_bytes: Annotated[int, Parameter(group=_LEDGER)] = Settings.keep_bytes,
    store_inputs: Annotated[bool, Parameter(negative="", group=_LEDGER)] = False,
    chat: Annotated[ChatOptions | None, flag_group("Chat proxy", 0.3)] = None,
) -> None:
    """Serve a .gw file over HTTP, and keep watch on its guarantee.

    Args:
        model: A router of any kind, sets or intervals. Replace the file to swap in another.
        sets: A file of prediction sets or intervals to serve beside a router.
        review_budget: The share of prediction sets that may go to review, such as 0.05.
        host: The address to listen on. Any but loopback needs a token in GATEWISE_TOKEN.
        port: The port to listen on; 0 takes a free one.
        max_body: The largest request, in bytes.
        ledger: The SQLite file for the state; MODEL with the ending .ledger if left out.
        keep_days: How long the ledger keeps a decision.
        keep_rows: How many decisions it keeps at most.
        keep_bytes: How many bytes they may take. Beyond that, the oldest are deleted.
        store_inputs: Also keep each row or prompt in the ledger.
    """
    require_extra("The server")
    from gatewise.serve.http.run import run

    proxy = None
    if chat is not None and chat != ChatOptions():
        from gatewise.gateway.http.served_chat import ServedChat
        from gatewise.gateway.served_route import ServedRoute

        endpoints = chat.endpoint("surrogate"), chat.endpoint("reference")
        proxy = ServedChat(ServedRoute(*endpoints, chat.also_route))
    settings = Settings(
        files=(model,) if sets is None else (model, sets),
        ledger=ledger or default_ledger(model),
        monitor=MonitorSettings(**vars(monitor or MonitorOptions())),
        review_budget=review_budget,
        store_inputs=store_inputs,
        keep_days=keep_days,
        keep_rows=keep_rows,
        keep_bytes=keep_bytes,
        access=Access(host, port, max_body, secret("GATEWISE_TOKEN")),
        chat=proxy,
    )
    run(settings)


def require_extra(needed_by: str) -> None:
    if not all(map(find_spec, _EXTRA)):
        raise MissingExtraError.of("serve", needed_by)
