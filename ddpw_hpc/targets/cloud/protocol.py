"""What a provider's adapter has to do. It only translates: every decision is made elsewhere."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Protocol

from ...spec.errors import ProviderError

PREFIX = "ddpw-"
"""The start of every box's name. The rest is lower-case letters and digits."""
STARTING, RUNNING, SILENT, FAILED = "starting", "running", "silent", "failed"


class OfferGoneError(ProviderError):
    """The offer has no capacity or quota, or was sold. Nothing was created, and another may do."""


class NoAccessError(OfferGoneError):
    """The account may not use this offer. If that is said of every offer, its key is at fault."""


class BootError(OfferGoneError):
    """A box was created, but its host did not start it in time. Another host may."""


class NoAnswerError(ProviderError):
    """A timeout, a lost reply or a 5xx. After `create`, the box may or may not exist."""


@dataclass(frozen=True)
class Need:
    """The hardware that a job needs from a box."""

    gpus: int
    """The GPUs on each node. 0 asks for a machine without any, if the provider has those."""
    gpu_type: str | None = None
    nodes: int = 1
    vendor: str = "cuda"
    gpu_memory_gb: float | None = None
    cpus: int | None = None
    memory_gb: float | None = None
    disk_gb: int = 50
    seconds: float = 0
    """How long the job may need the box, from the order to the end of the fetch."""


@dataclass(frozen=True)
class Offer:
    """A box that a provider lists for rent."""

    id: str
    """An id that is unique among the provider's offers for one Need."""
    gpu_type: str
    gpus: int
    price: float | None
    """Dollars an hour for all nodes, with their disks. None if it is not known."""
    region: str = ""
    details: dict[str, Any] = field(default_factory=dict)
    """Plain data for `create`."""
    host: str = ""
    """The machine behind the offer, if the provider says which. It may have several offers."""
    longest: float | None = None
    """The seconds after which the provider takes the box back, if it does."""
    ends_itself: bool = True
    """Whether the box's watchdog can end the charges."""


@dataclass(frozen=True)
class Order:
    """Everything that a provider needs to create a box."""

    name: str
    need: Need
    offer: Offer
    public_key: str
    """An OpenSSH line for the lease's own ed25519 key."""
    key_file: str
    """The path of the private key, on this machine."""
    image: str | None
    """The image, or None for the provider's default, which has Python and torch."""
    startup: str
    """A POSIX shell script of under 2,000 bytes that each node runs at boot. It returns at once."""
    lifetime: float
    """Seconds after which the provider itself should delete the box, where it can."""


@dataclass(frozen=True)
class Endpoint:
    """How to reach one node of a box over SSH."""

    host: str
    port: int = 22
    user: str = "root"
    private_address: str | None = None
    """Where the box's other nodes reach this one."""
    proxy_command: str | None = None
    is_exclusive: bool = False
    """Whether the node takes only one SSH connection at a time."""


@dataclass(frozen=True)
class Box:
    """All the nodes of one order."""

    id: str
    name: str
    state: str
    """STARTING, then RUNNING once every node runs and has its endpoint.

    A stopped box is FAILED. In any other state it may yet come back, and is SILENT.
    """
    rate: float | None = None
    """Dollars an hour for all nodes, as the provider reports it now; None if it does not."""
    nodes: list[Endpoint] = field(default_factory=list)
    detail: str = ""
    """The provider's own word for its state."""
    env: dict[str, str] = field(default_factory=dict)
    """Environment variables for a job there, such as the fast network's NCCL_SOCKET_IFNAME."""


class Provider(Protocol):
    """A provider's thread-safe adapter, made from a Credential and a folder for its own files.

    Each call raises a ProviderError that names its cause. All but `create` repeat a request that
    got no answer, a few times. `create` repeats only what was surely refused, such as a 429.
    """

    self_destruct: str
    """The shell commands by which a node deletes its own box.

    They may use no key except one that the node was created with. They must also work in an SSH
    session, and are run again until the box is gone.
    """
    python: str | None
    """The interpreter that has torch in the default image, if `python3` is not it."""

    def offers(self, need: Need) -> list[Offer]:
        """Return the offers that fit and are in stock. Raise ProviderError if none ever can."""

    def create(self, order: Order) -> str:
        """Create a box and return its id. After any error but NoAnswerError, none was created."""

    def box(self, box_id: str, order: Order) -> Box | None:
        """Return the box, or None once it is gone and costs nothing more.

        This call may finish setting up what `create` began.
        """

    def boxes(self) -> list[Box]:
        """Return the account's existing boxes whose names have PREFIX. They may lack endpoints."""

    def destroy(self, box_id: str) -> None:
        """Ask for a box to be deleted. It is no error if the box is gone already."""
