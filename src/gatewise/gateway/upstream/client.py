"""Calling one upstream."""

import asyncio
import errno
from collections import defaultdict
from collections.abc import Callable, Mapping
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from gatewise.gateway.protocols.base import Answer, Json, Protocol, encode
from gatewise.gateway.upstream.added_fields import CONFIDENCE, Dialect, amended, limit_field
from gatewise.gateway.upstream.endpoint import Endpoint
from gatewise.gateway.upstream.reply import Reply
from gatewise.serve.settings import is_loopback

_CONNECT_TIMEOUT = 5.0
_ANTHROPIC_VERSION = "2023-06-01"


def to_the_end(_: Answer) -> bool:
    return False


class Upstream:
    """It alone holds its key. Redirects are not followed, since they could lead anywhere."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint, self._url = endpoint, URL(endpoint.url)
        host, proxies = self._url.host or "", getproxies()
        # The environment's proxy would read a local upstream's prompts and key, on another machine.
        is_direct = is_loopback(host) or proxy_bypass(host)
        self._proxy = None if is_direct else proxies.get(self._url.scheme, proxies.get("all"))
        self._session: aiohttp.ClientSession | None = None
        self._dialects: defaultdict[tuple[str, bool, bool], Dialect] = defaultdict(Dialect)

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    async def ask(
        self,
        protocol: Protocol,
        body: Json,
        headers: Mapping[str, str] = {},
        *,
        logprobs: bool = False,
        limit: int | None = None,
        enough: Callable[[Answer], bool] = to_the_end,
        on_start: Callable[[Reply], object] = lambda _: None,
    ) -> Reply:
        """Send a request with this upstream's model in it. Close a reply that is left unread.

        Args:
            logprobs: Whether to ask for log-probabilities, which stay out of the reply's body.
            limit: A limit on the answer's tokens, for a request that has none.
            enough: Says when a stream has been read far enough to return.
            on_start: Gets the reply at once, so that a call which is cancelled can be billed.
        """
        reply, dialect = Reply(self.endpoint, protocol), self._dialect(protocol, body)
        on_start(reply)
        first_try = added = self._added(protocol, body, logprobs, limit, dialect)
        while True:
            content = encode(body | added | {"model": self.endpoint.model})
            await self._exchange(reply, content, headers, added, enough)
            if reply.status == 200:
                dialect.note(first_try.keys(), added.keys())
            if logprobs and reply.answer.is_finished and not reply.problem:
                dialect.note({CONFIDENCE}, set() if reply.confidence is None else {CONFIDENCE})
            is_refused = reply.status in (400, 403, 422)
            if not is_refused or (others := amended(added, protocol, reply.body)) == added:
                return reply
            added = others

    def may_give_confidence(self, protocol: Protocol, body: Json) -> bool:
        """False if this kind of request has lately brought none, and never has."""
        return not self._dialect(protocol, body).refuses(CONFIDENCE)

    async def send(
        self, method: str, path: str, query: str, headers: Mapping[str, str], content: bytes
    ) -> aiohttp.ClientResponse:
        """Send a request as it is, to a percent-encoded `path` and `query` below the base URL."""
        if self._session is None:  # it must be made within the event loop
            timeout = self.endpoint.timeout
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(
                    sock_connect=min(_CONNECT_TIMEOUT, timeout), sock_read=timeout
                ),
            )
        url = self._url.with_path(self._url.raw_path.rstrip("/") + path, encoded=True)
        query = "&".join(filter(None, [self._url.raw_query_string, query]))
        return await self._session.request(
            method,
            URL(f"{url}?{query}", encoded=True) if query else url,
            headers={"user-agent": "gatewise", **headers, **self._credentials(headers)},
            data=content or None,
            proxy=self._proxy,
            allow_redirects=False,
        )

    async def _exchange(
        self,
        reply: Reply,
        content: bytes,
        headers: Mapping[str, str],
        added: Json,
        enough: Callable[[Answer], bool],
    ) -> None:
        headers = {**headers, "content-type": "application/json"}
        if reply.protocol.name == "messages":
            headers.setdefault("anthropic-version", _ANTHROPIC_VERSION)
        reply.may_be_billed, reply.n_bytes_sent = True, len(content)
        try:
            async with asyncio.timeout(self.endpoint.timeout):
                response = await self.send("POST", reply.protocol.path, "", headers, content)
                await reply.receive(response, added, enough)
        except (TimeoutError, aiohttp.ClientError) as error:
            never_sent = aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError
            reply.may_be_billed &= not isinstance(error, never_sent)
            reply.fail(*why_unreachable(error))
        except BaseException:
            reply.close()
            raise

    def _dialect(self, protocol: Protocol, body: Json) -> Dialect:
        return self._dialects[protocol.name, bool(body.get("stream")), bool(body.get("tools"))]

    def _added(
        self, protocol: Protocol, body: Json, logprobs: bool, limit: int | None, dialect: Dialect
    ) -> Json:
        """Return the fields that the gateway adds for its own use."""
        added = protocol.asking_for_usage(body) if self.endpoint.price else {}
        if logprobs and self.endpoint.confidence != "none":
            added |= protocol.asking_for_logprobs(body)
        added = {name: value for name, value in added.items() if not dialect.refuses(name)}
        if limit is not None:
            added[limit_field(protocol, dialect)] = limit
        return added

    def _credentials(self, headers: Mapping[str, str]) -> dict[str, str]:
        key, header = self.endpoint.key, self.endpoint.key_header
        if header is None and "anthropic-version" in headers:
            header = "x-api-key"
        elif header is None and "api-version" in self._url.query:
            header = "api-key"
        if header in (None, "authorization"):
            return {"authorization": f"Bearer {key}"} if key else {}
        return {str(header): key} if key else {}


def why_unreachable(error: Exception) -> tuple[int, str]:
    """Return the status for a call that got no reply, and what to say of the upstream."""
    if isinstance(error, TimeoutError):
        return 504, "did not answer in time"
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return 503, "was not called, as the gateway has too many open files. Raise its ulimit -n"
    return 502, f"could not be reached ({type(error).__name__})"
