"""The refusals that users meet most, in the same words for every provider."""

from __future__ import annotations

from ....spec.credential import Credential
from ....spec.errors import ProviderError
from ....spec.messages import printable
from ..protocol import NoAccessError, Offer, OfferGoneError


def one_line(text: str) -> str:
    return " ".join(printable(text).split())[:400]


def quoting(said: str) -> str:
    return f" It said: {said}" if said else ""


def bad_key(title: str, credential: Credential, said: str) -> ProviderError:
    source = credential.secret_ref or "the default credentials"
    why = f" ({said})" if said else ""
    return ProviderError(
        f"The key from {source} is not valid for {title}{why}. "
        f"Give the credential {credential.name!r} a current one."
    )


def no_funds(title: str, said: str) -> ProviderError:
    return ProviderError(f"The {title} account has no funds. Top it up.{quoting(said)}")


def no_capacity(title: str, offer: Offer, said: str) -> OfferGoneError:
    return OfferGoneError(f"{title} has no capacity for {_shape(offer)} now.{quoting(said)}")


def no_quota(title: str, offer: Offer, said: str) -> OfferGoneError:
    return OfferGoneError(
        f"The {title} account has no quota for {_shape(offer)}. Ask {title} for more, or end "
        f"other boxes.{quoting(said)}"
    )


def no_access(title: str, offer: Offer, said: str) -> NoAccessError:
    return NoAccessError(f"The {title} account has no access to {_shape(offer)}.{quoting(said)}")


def one_node_only(title: str, nodes: int) -> ProviderError:
    return ProviderError(
        f"{title} cannot join {nodes} nodes into one job. Use n_nodes=1, or RunPod or GCP."
    )


def gpus_only(title: str) -> ProviderError:
    return ProviderError(f"{title} is only used for machines with GPUs. Ask for one, or use GCP.")


def _shape(offer: Offer) -> str:
    what = f"{offer.gpus} x {offer.gpu_type}" if offer.gpus else "a machine without GPUs"
    return f"{what} in {offer.region}" if offer.region else what
