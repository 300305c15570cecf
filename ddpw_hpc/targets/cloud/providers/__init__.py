"""One thin adapter for each provider. Each module has a class `Adapter(credential, folder)`."""

from __future__ import annotations

import importlib
from pathlib import Path

from ....spec.credential import Credential
from ....spec.errors import ProviderError
from ..protocol import Provider

_opened: dict[str, Provider] = {}


def provider_for(credential: Credential, folder: Path) -> Provider:
    """Return the adapter for a credential.

    A process has only one for each account, because each adapter paces its own requests to keep
    within the provider's rate limits.
    """
    key = repr((credential, folder))
    if key not in _opened:
        try:
            module = importlib.import_module(f".{credential.provider}", __name__)
            _opened[key] = module.Adapter(credential, folder)
        except ModuleNotFoundError as error:
            raise ProviderError(
                f"{credential.provider} needs the package {error.name}. Run "
                '`pip install "ddpw-hpc[cloud]"`.'
            ) from None
    return _opened[key]
