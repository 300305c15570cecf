"""Running `ray start` without its contacts with the outside, which no flag of Ray's turns off."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from typing import Any

from ...spec.errors import DdpwError
from ...store.pickles import find_attribute


def _replace(name: str, value: object) -> None:
    """Replace a name below `ray._private`, or refuse to go on if this Ray does not have it.

    Assigning to a name that Ray has dropped would succeed, and Ray would contact the outside again.
    """
    ray = sys.modules["ray"]
    path, _, attribute = f"_private.{name}".rpartition(".")
    if not hasattr(owner := find_attribute(ray, path), attribute):
        raise DdpwError(
            f"Ray {ray.__version__} has no ray._private.{name}, which ddpw replaces so that Ray "
            'contacts nothing outside the job. Install the Ray that "ddpw-hpc[ray]" asks for.'
        )
    setattr(owner, attribute, value)


def start(arguments: list[str]) -> int:
    """Run `ray start` in this process until this node's Ray ends, and return its exit status."""
    flags = dict(argument.partition("=")[::2] for argument in arguments)
    command: Any = import_module("ray.scripts.scripts")
    # Even when it is given its address, Ray looks for it by asking for the route to 8.8.8.8. The
    # variable that stops this in all its other processes would also refuse a second node here.
    _replace("services.get_node_ip_address", lambda address=None: flags["--node-ip-address"])
    _replace("ray_constants.ENABLE_RAY_CLUSTER", True)
    if os.environ["RAY_USAGE_STATS_ENABLED"] != "1":
        # Without the dashboard, this server does nothing but report usage. With reports turned
        # off it still probes the clouds' metadata addresses, and reports that they are off.
        _replace("node.Node.start_api_server", lambda *args, **kwargs: None)
    sys.argv = ["ray", "start", *arguments]
    try:
        command.main()
    except SystemExit as error:
        return int(bool(error.code))
    return 0
