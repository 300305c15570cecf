"""Who may ask: every request needs the token, and a Host and an Origin of our own.

The token is the first part of every path. A cookie would also go to any other user's server on
the same loopback, since cookies know nothing of ports.
"""

from __future__ import annotations

import hmac
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port is accepted, because `ssh -L` may listen on a different one from ours.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Authentication:
    """ASGI middleware that refuses unauthorised requests, and adds security headers to answers."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_hardened(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        given, slash, rest = scope["path"][1:].partition("/")
        answer = self._refusal(Headers(scope=scope), given) or (
            self._app if slash else RedirectResponse(f"/{self._token}/")
        )
        # Pass the path on without the token, which must not turn up in an error's text.
        await answer({**scope, "path": f"/{rest}", "raw_path": None}, receive, send_hardened)

    def _refusal(self, headers: Headers, token: str) -> ASGIApp | None:
        host = headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return PlainTextResponse("Open the dashboard at 127.0.0.1, or through `ssh -L`.", 403)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("The dashboard answers only its own pages.", 403)
        if not hmac.compare_digest(token.encode(errors="replace"), self._token.encode()):
            return PlainTextResponse(
                "This link lacks the token, or has an old one. Open the whole link that "
                "`ddpw serve` printed: it changes with each start.",
                401,
            )
        return None
