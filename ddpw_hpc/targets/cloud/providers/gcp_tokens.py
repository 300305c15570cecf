"""Access tokens for Google Cloud: one that was given, a service account's, or the default ones."""

from __future__ import annotations

import json
import threading
from types import SimpleNamespace
from typing import Any

import httpx

from ....spec.credential import Credential
from ....spec.errors import ProviderError
from . import causes
from .http import check_private, is_loopback, secret

TITLE = "GCP"
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class Tokens:
    """The source of one credential's access tokens and project."""

    def __init__(self, credential: Credential) -> None:
        self._credential, self._lock = credential, threading.Lock()
        self._account: Any = None
        self._project: str | None = None

    def token(self) -> str:
        with self._lock:
            if given := self._load():
                return given
            if not self._account.valid:
                self._refresh()
            return str(self._account.token)

    def headers(self) -> dict[str, str]:
        """Return the header that names the quota project, which a person's own login must send."""
        project = getattr(self._account, "quota_project_id", None)
        return {"X-Goog-User-Project": project} if project else {}

    def project(self) -> str:
        with self._lock:
            self._load()
        if not (project := self._credential.options.get("project") or self._project):
            raise ProviderError(f"Give the credential {self._credential.name!r} a project = 'ID'.")
        return str(project)

    def _load(self) -> str | None:
        """Return the access token if one was given. Otherwise load the account and return None.

        A token that was given is read each time, because it may have been renewed.
        """
        if self._account:
            return None
        if self._credential.secret_ref:
            text = secret(self._credential)
            if not text:
                raise causes.bad_key(TITLE, self._credential, "it is empty")
            if not text.startswith("{"):
                return text
            self._account, self._project = self._service_account(text)
        elif "base_url" in self._credential.options:
            raise ProviderError(
                f"The credential {self._credential.name!r} has a base_url, and needs a secret_ref "
                "too. Google's default credentials are only ever sent to Google."
            )
        else:
            self._account, self._project = self._default()
        return None

    def _service_account(self, text: str) -> tuple[Any, str | None]:
        from google.oauth2 import service_account

        try:
            info = json.loads(text)
            check_private(info["token_uri"], "The service account's token_uri")
            account = service_account.Credentials.from_service_account_info(info, scopes=_SCOPES)
        except (ValueError, LookupError, TypeError, AttributeError):  # These may quote the key.
            raise causes.bad_key(
                TITLE, self._credential, "it is not a service account's JSON key"
            ) from None
        return account, info.get("project_id")

    def _default(self) -> tuple[Any, str | None]:
        import google.auth
        from google.auth.exceptions import GoogleAuthError

        request: Any = self._request
        try:
            return google.auth.default(_SCOPES, request)
        except GoogleAuthError:
            raise ProviderError(
                "There are no default credentials for GCP. Run `gcloud auth application-default "
                f"login`, or give the credential {self._credential.name!r} a secret_ref."
            ) from None

    def _refresh(self) -> None:
        from google.auth.exceptions import GoogleAuthError, TransportError

        try:
            self._account.refresh(self._request)
        except GoogleAuthError as error:
            why = causes.one_line(str(error.args[0] if error.args else ""))
            if isinstance(error, TransportError) or error.retryable:
                # The request that needed the token was never sent, and can be tried again.
                raise httpx.ConnectError(f"no access token: {why}") from None
            raise causes.bad_key(TITLE, self._credential, why) from None

    def _request(
        self, url: str, method: str = "GET", body: Any = None, headers: Any = None, **options: Any
    ) -> Any:
        """Send a request for google-auth, whose own transport would need `requests`."""
        from google.auth.exceptions import TransportError

        try:
            response = httpx.request(
                method,
                url,
                content=body,
                headers=headers,
                timeout=options.get("timeout") or self._credential.request_timeout,
                trust_env=not is_loopback(url),
            )
        except httpx.RequestError as error:
            raise TransportError(type(error).__name__) from None
        return SimpleNamespace(
            status=response.status_code, headers=response.headers, data=response.content
        )
