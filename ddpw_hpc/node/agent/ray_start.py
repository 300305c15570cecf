"""`ray start`, less its contacts with the outside, which no flag of Ray's turns off."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from typing import Any


def start(arguments: list[str]) -> int:
    """Blocks for as long as this node's Ray runs."""
    flags = dict(argument.partition("=")[::2] for argument in arguments)
    command: Any = import_module("ray.scripts.scripts")
    ray: Any = sys.modules["ray"]
    # Even when it is given its address, Ray looks for it by asking for the route to 8.8.8.8. The
    # variable that stops this in all its other processes would also refuse a second node here.
    ray._private.services.get_node_ip_address = lambda address=None: flags["--node-ip-address"]
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = True
    if os.environ["RAY_USAGE_STATS_ENABLED"] != "1":
        # Without the dashboard, this server does nothing but report usage. With reports turned
        # off it still probes the clouds' metadata addresses, and reports that they are off.
        ray._private.node.Node.start_api_server = lambda *args, **kwargs: None
    sys.argv = ["ray", "start", *arguments]
    try:
        command.main()
    except SystemExit as error:
        return int(bool(error.code))
    return 0
