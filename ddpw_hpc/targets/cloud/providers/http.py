"""Requests to a provider: paced, repeated where that is safe, and never showing the key."""

from __future__ import annotations

import ipaddress
import math
import random
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import httpx

from ....machine import secrets
from ....spec.credential import Credential
from ....spec.errors import PlatformError, ProviderError
from ..protocol import NoAnswerError
from . import causes

TRIES = 5
LONGEST_WAIT = 90
"""The most seconds to wait for a retry. A rate limit that asks for longer is reported instead."""
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)


@dataclass(frozen=True)
class Reply:
    """A provider's reply to one request."""

    status: int
    data: Any
    """The parsed body, or None if it is not JSON."""
    said: str
    """A refusal in the provider's own words, on one line and without the key."""

    @property
    def ok(self) -> bool:
        return self.status < 300

    @property
    def is_absent(self) -> bool:
        """Whether the provider says that the thing asked for does not exist.

        A 404 that is not JSON comes from a wrong address, and says nothing about a box.
        """
        return self.status == 404 and isinstance(self.data, dict)


def secret(credential: Credential) -> str:
    try:
        found = secrets.resolve({credential.name: credential.secret_ref or ""}, ".")
    except PlatformError as error:
        raise ProviderError(str(error)) from None
    return found[credential.name].strip()


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def check_private(url: str, what: str) -> None:
    """Raise ProviderError unless `url` is HTTPS or loopback, so that no key travels in clear."""
    try:
        private = httpx.URL(url).scheme == "https" or is_loopback(url)
    except (ValueError, httpx.InvalidURL):
        raise ProviderError(f"{what} is not a valid address.") from None
    if not private:
        raise ProviderError(f"{what} must start with https://, or the key would travel in clear.")


def retry_after(header: str | None, now: float) -> float | None:
    """Return the seconds that a Retry-After header asks for. It holds either seconds or a date."""
    with suppress(ValueError):
        seconds = float(header or "")
        return max(0.0, seconds) if math.isfinite(seconds) else None
    with suppress(ValueError, TypeError, OverflowError):
        return max(0.0, parsedate_to_datetime(header or "").timestamp() - now)
    return None


def _words(data: Any, text: str) -> str:
    if isinstance(data, dict):
        if isinstance(data.get("error"), dict):
            return str(data["error"].get("message") or text)
        parts = [data.get(key) for key in ("error", "msg", "message", "detail", "errors")]
        return ": ".join(str(part) for part in parts if part) or text
    return "" if text.lstrip().startswith("<") else text


class Api:
    """A client for one provider's HTTP API."""

    def __init__(
        self,
        title: str,
        credential: Credential,
        url: str,
        *,
        token: Callable[[], str] | None = None,
        headers: Callable[[], Mapping[str, str]] = dict,
        intervals: Mapping[str, float] | None = None,
        is_throttled: Callable[[Reply], bool] = lambda reply: reply.status == 429,
    ) -> None:
        """Set up the client. `intervals` gives the least seconds between requests, by purpose."""
        self.title, self.credential = title, credential
        self.url: str = credential.options.get("base_url", url)
        check_private(self.url, f"The base_url of the credential {credential.name!r}")
        self._token, self._headers = token or (lambda: secret(credential)), headers
        self._is_throttled = is_throttled
        scale = min(1.0, credential.poll_interval / 3)
        self._intervals = {what: seconds * scale for what, seconds in (intervals or {}).items()}
        self._turns: dict[str, float] = {}
        self._lock = threading.Lock()
        self._client = httpx.Client(
            timeout=credential.request_timeout,
            trust_env=not is_loopback(self.url),
            verify=self.url.startswith("https:"),  # Loading certificates takes a while.
            # On a kept connection that has gone stale, a create would have an unknown outcome.
            limits=httpx.Limits(max_keepalive_connections=0),
            headers={"User-Agent": "ddpw-hpc", "Accept": "application/json"},
        )

    def ask(
        self,
        what: str,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        body: Any = None,
        *,
        once: bool = False,
    ) -> Reply:
        """Send a request, with retries, and return the reply even if it is a refusal.

        With `once`, a request that may have taken effect is never sent again.
        """
        for attempt in range(1, TRIES + 1):
            pause = self.credential.poll_interval * 2 ** (attempt - 2) * random.uniform(1, 1.25)
            failure: ProviderError
            try:
                reply, asked = self._send(what, method, path, query, body)
            except httpx.RequestError as error:
                unsent = isinstance(error, _NEVER_SENT)
                why = f"{type(error).__name__}: {error}" if unsent else type(error).__name__
                kind = ProviderError if once and unsent else NoAnswerError
                failure = kind(f"{self.title} did not answer when asked to {what} ({why}).")
            else:
                if self._is_throttled(reply):
                    wait = f"in {asked:.0f} s" if asked else "later"
                    failure = ProviderError(
                        f"{self.title}'s rate limit was reached when asked to {what}. "
                        f"Try again {wait}.{causes.quoting(reply.said)}"
                    )
                    if (asked or 0) > LONGEST_WAIT:
                        break
                    pause = max(pause, asked or 0)
                elif reply.status >= 500 or reply.status == 408:
                    failure = NoAnswerError(
                        f"{self.title} failed with HTTP {reply.status} when asked to {what}."
                        f"{causes.quoting(reply.said)}"
                    )
                    pause = max(pause, min(asked or 0, LONGEST_WAIT))
                else:
                    return reply
            if attempt == TRIES or (once and isinstance(failure, NoAnswerError)):
                break
            time.sleep(pause)
        raise failure

    def _send(
        self, what: str, method: str, path: str, query: Mapping[str, Any] | None, body: Any
    ) -> tuple[Reply, float | None]:
        token = self._token()
        if not re.fullmatch("[!-~]+", token):  # httpx's own error would show the key.
            raise causes.bad_key(self.title, self.credential, "it is empty, or not one word")
        with self._lock:
            now = time.monotonic()
            turn = max(now, self._turns.get(what, now))
            self._turns[what] = turn + self._intervals.get(what, 0)
        if turn > now:
            time.sleep(turn - now)
        headers = {"Authorization": f"Bearer {token}", **self._headers()}
        response = self._client.request(
            method, self.url + path, params=query, json=body, headers=headers
        )
        try:
            data = response.json()
        except ValueError:
            data = None
        refused = not response.is_success or (isinstance(data, dict) and not data.get("success", 1))
        said = causes.one_line(_words(data, response.text).replace(token, "***")) if refused else ""
        asked = retry_after(response.headers.get("Retry-After"), time.time())
        return Reply(response.status_code, data, said), asked

    def refusal(self, what: str, reply: Reply) -> ProviderError:
        """Return the error for a refusal, by the statuses that mean the same at every provider."""
        if reply.status == 401:
            return causes.bad_key(self.title, self.credential, reply.said)
        if reply.status == 402:
            return causes.no_funds(self.title, reply.said)
        hint = " Check what the key is allowed to do." if reply.status == 403 else ""
        return ProviderError(
            f"{self.title} refused to {what} (HTTP {reply.status}).{hint}"
            f"{causes.quoting(reply.said)}"
        )

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn an error in reading a reply into a NoAnswerError.

        A reply of an unknown shape counts as no reply, so that it cannot pass for an empty list.
        """
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            why = causes.one_line(f"{type(error).__name__}: {error}")
            raise NoAnswerError(
                f"{self.title} answered in a form that is not understood ({why}). "
                "Its API may have changed."
            ) from None


def pages(fetch: Callable[[str | None], tuple[list[Any], str | None]]) -> list[Any]:
    """Return the rows of all pages.

    `fetch` takes a page's token, and returns that page's rows and the next page's token.
    """
    rows: list[Any] = []
    token, seen = None, set()
    while True:
        page, token = fetch(token)
        rows += page
        if not token:
            return rows
        if token in seen:
            raise ValueError("its pages lead in a circle")
        seen.add(token)


def dollars(value: Any) -> float | None:
    """Return a price as a float, or None if it is not valid. A zero was never filled in."""
    known = isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < 1e9
    return float(value) if known else None
