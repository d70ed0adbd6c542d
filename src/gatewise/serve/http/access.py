"""Who may call the server, and how much they may send."""

import base64
import binascii
from functools import lru_cache
from hmac import compare_digest
from typing import Any
from urllib.parse import urlsplit

from gatewise.serve.messages import failure
from gatewise.serve.settings import is_loopback

# Where the clients of Anthropic and Azure put their key.
_KEY_HEADERS = (b"x-api-key", b"api-key")


class AuthMiddleware:
    """ASGI middleware that turns a request away by its headers, before its body is read.

    Without a token, any web page that the user opens could reach a loopback port and spend the
    upstreams' keys. Hence the checks of Host and Origin.
    """

    def __init__(self, app: Any, token: str, max_body: int) -> None:
        self._app, self._token, self._max_body = app, token.encode(), max_body

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        if refusal is None:
            await self._app(scope, receive, send)
            return
        status, body = refusal[0], failure(*refusal)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        if status == 401:  # so that a browser asks for the token, as the password
            headers.append((b"www-authenticate", b'Basic realm="gatewise"'))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def _refusal(self, scope: Any) -> tuple[int, str] | None:
        headers = dict(scope["headers"])
        host = headers.get(b"host", b"localhost")
        if not self._token:
            if not _names_loopback(host):
                return 403, "Without GATEWISE_TOKEN, the server answers only as localhost."
        elif scope["path"] != "/health" and not self._admits(headers):
            return 401, "Send the server's token in the header Authorization: Bearer TOKEN."
        if b"origin" in headers and headers[b"origin"].partition(b"://")[2] != host:
            return 403, "Pages of other sites may not call this server."
        if int(headers.get(b"content-length", 0)) > self._max_body:
            return 413, too_large(self._max_body)
        return None

    def _admits(self, headers: dict[bytes, bytes]) -> bool:
        offered = [headers.get(name, b"").strip() for name in _KEY_HEADERS]
        offered.append(_secret_in(headers.get(b"authorization", b"")))
        return any(compare_digest(secret, self._token) for secret in offered)


def too_large(max_body: int) -> str:
    return f"The body must be at most {max_body:,} bytes. Send less, or raise the server's limit."


def _secret_in(authorization: bytes) -> bytes:
    """Return the bearer token or the password, or nothing."""
    scheme, _, secret = authorization.partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(secret).partition(b":")[2]
        except binascii.Error:
            return b""
    return secret.strip() if scheme.lower() == b"bearer" else b""


@lru_cache(maxsize=16)
def _names_loopback(host: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host.decode()}").hostname or "")
    except ValueError:
        return False
