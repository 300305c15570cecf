"""Starting a launch on rented boxes, and giving them back if anything goes wrong on the way."""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...spec.errors import DdpwError, UnschedulableError
from ...spec.messages import say
from ...spec.platform import Platform, to_json
from ...spec.provisioning import Provisioning
from ...spec.site import HOST, Site
from ...store import ledger
from ...store.folder import Launch
from ...store.home import remove
from ...store.ledger import Lease, Use
from ...store.schema import End, Failure, Part, Place
from ...targets.cloud import (
    abandoned_boxes,
    boot_wait,
    market,
    owned_boxes,
    target,
    terms,
    watchdog,
)
from ...targets.cloud.market import Quote
from ...targets.cloud.protocol import Box
from ...targets.cloud.teardown import tear_down
from ...targets.probe import Probe
from ...targets.remote.places import session_of
from ..config import synced_envs
from ..config.settings import Config
from ..placement import fit
from . import accounts
from .acquisition import Acquisition


def shop(configured: Config, platform: Platform, name: str) -> tuple[list[Quote], dict[str, str]]:
    """Return the quotes for one cloud target's name, and the reasons of those that gave none."""
    narrowed = Provisioning(**platform.provisioning).provider
    try:
        credentials = accounts.credentials_for(configured, name, narrowed)
    except DdpwError as error:
        return [], {name: str(error)}
    return market.quotes(credentials, platform, configured.home)


@contextmanager
def boxes_for(launch: Launch) -> Iterator[None]:
    """Rent boxes and record the job's places, so that the `with` block can start the job there.

    If the renting or the block fails, the boxes are torn down and the launch is removed.
    """
    target.starting.add(launch.path)
    try:
        leases = _rent(launch)
        yield
        if launch.job.platform.detach:
            for lease in leases:
                _detach(lease, launch.job.platform.idle_timeout)
    except BaseException:
        try:
            for lease in ledger.leases_of(launch):
                if not lease.releasing():
                    tear_down(lease, "its job did not start")
        finally:
            remove(launch.path)
            (launch.job.path / "places.json").unlink(missing_ok=True)
            if not launch.job.launches():
                remove(launch.job.path)
        raise
    finally:
        target.starting.discard(launch.path)


def _rent(launch: Launch) -> list[Lease]:
    job, home = launch.job, ledger.home_of(launch)
    platform, plan, away = job.platform, job.manifest.sweep, job.manifest.away
    (job.path / "places.json").unlink(missing_ok=True)  # An earlier launch's boxes are gone.
    abandoned_boxes.reap(home)
    files = map(Path, away.config_files if away else ())
    configured = Config.read(files, home, Path(job.manifest.cwd))
    accounts.keep_keys_home(job, platform, configured.credentials.values())
    names = filter(
        configured.is_cloud, dict.fromkeys([platform.target, *platform.fallback_targets])
    )
    found = [shop(configured, platform, name) for name in names]
    if not (quotes := [quote for some, _ in found for quote in some]):
        raise UnschedulableError({n: why for _, reasons in found for n, why in reasons.items()})
    trials, wanted = (plan.count, min(plan.parallelism or 1, plan.count)) if plan else (1, 1)
    boxes = Acquisition(launch, quotes, wanted, trials)
    if platform.detach:
        span = boxes.span((quotes[0].offer.price or 0) * wanted, wanted).on(quotes[0].offer)
        say(f"job {job.id} is detached. {terms.collection(platform, job.id, span.stop, span.end)}")
    boxes.run()
    places = [_prepare(place, configured) for place in _places(launch, boxes.ready)]
    span = boxes.span(boxes.rate(), len(boxes.ready))
    for lease in boxes.ready:
        _arm(lease, span)
    job.settle_in(places)
    return list(boxes.ready)


def _places(launch: Launch, boxes: dict[Lease, Box]) -> list[Place]:
    platform, plan = launch.job.platform, launch.job.manifest.sweep
    nodes = [(x, a) for x in boxes for grant in [x.grant()] if grant for a in grant.addresses]
    count = plan.count if plan else 0
    bounds = [count * index // len(nodes) for index in range(len(nodes) + 1)]
    places = []
    for index, ((lease, address), (first, stop)) in enumerate(
        zip(nodes, itertools.pairwise(bounds), strict=True)
    ):
        box, provider = boxes[lease], lease.intent.credential.provider
        name = provider if len(nodes) == 1 else f"{provider}-{index}"
        own = platform.replace(
            target=name,
            n_gpus_per_node=platform.n_gpus_per_node,
            env=box.env | platform.env,
            master_addr=box.nodes[0].private_address if platform.n_nodes > 1 else None,
            # Clear these: the offer has met them, and a box counts and names its hardware in its
            # own way.
            **dict.fromkeys(("gpu_type", "gpu_memory_gb", "mem_per_node", "after")),
        )
        site = Site(kind=HOST, host=address.host, job_root=watchdog.job_root(lease.name))
        part = Part(index, first, stop) if len(nodes) > 1 else None
        python = boot_wait.python_of(lease, platform)
        places.append(Place(name, address, to_json(own), site, python, part))
    return places


def _prepare(place: Place, configured: Config) -> Place:
    """Build the project's environment if that was asked for, and check the software."""
    far, platform = session_of(place), Platform(**place.platform)
    if Provisioning(**platform.provisioning).sync_env:
        python = synced_envs.build_on(far, configured, place.site.job_root, place.python)
        platform = platform.replace(interpreter=python)
    if platform.frameworks or platform.python:
        probe = Probe.from_json(
            far.ask("probe", kind=HOST, platform=to_json(platform), software=True)
        )
        if why := probe.error or "; ".join(fit.software(platform, probe)):
            raise UnschedulableError({place.target: f"{why}. Choose another image, or sync_env."})
    return dataclasses.replace(place, platform=to_json(platform))


def _arm(lease: Lease, span: terms.Span) -> None:
    """Record when the job must stop and the box must end, and tell each node's watchdog."""
    now, use, grant = time.time(), lease.use(), lease.grant()
    # The box cannot outlast the times that its provider was given with the order.
    span = span.within((use.ends_at or now) - now, use.limit - now)
    stop = now + span.stop
    lease.write(
        "use", Use(use.launch, now, stop, now + span.end, span.why, False, now + span.limit)
    )
    verdict = End("timeout", Failure("lease", span.why, stop), stop)
    for address in grant.addresses if grant else ():
        watchdog.arm(address, lease.name, span, verdict)


def _detach(lease: Lease, idle_timeout: float) -> None:
    grant = lease.grant()
    for address in grant.addresses if grant else ():
        watchdog.detach(address, lease.name, idle_timeout)
    lease.write("use", dataclasses.replace(lease.use(), detached=True))
    owned_boxes.give_up(lease)
