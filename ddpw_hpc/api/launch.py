"""`launch()`: a script that submits itself."""

from __future__ import annotations

import os
import sys
from typing import Any

from ..spec import checks
from ..spec.errors import DdpwError, PlatformError
from ..spec.jobspec import JobSpec
from ..spec.platform import Platform, given_fields
from ..spec.site import in_a_rank
from .remote import translated
from .task import checked_client, checked_platform


def with_devices(platform: Platform | None, options: dict[str, Any], owner: str) -> Platform:
    """Return the Platform with the options applied, which are `@remote`'s and `devices`.

    `devices` counts the GPUs on each node, or the ranks if the job computes on CPUs or MPS.
    """
    options = dict(options)
    devices = options.pop("devices", None)
    base = Platform() if platform is None else checked_platform(platform)
    fields = translated(options, owner, ("devices",))
    base = base.replace(**fields)
    if devices is None:
        return base
    given, count = given_fields(base), checks.whole(1)("devices", devices)
    kinds = (given.get("accelerator"), given["device"].value if "device" in given else None)
    field = "n_procs_per_node" if {"cpu", "mps"} & {*kinds} else "n_gpus_per_node"
    if field in fields:
        raise PlatformError(f"devices and {field} are the same option here. Give one of them.")
    return base.replace(**{field: count})


def _own_command() -> tuple[bool, tuple[str, ...]]:
    """Return whether the running program is a module, and its name with its arguments."""
    main = sys.modules["__main__"]
    spec, file = getattr(main, "__spec__", None), getattr(main, "__file__", None)
    if spec and spec.name != "__main__":
        return True, (spec.name.removesuffix(".__main__"), *sys.argv[1:])
    if not file or not os.path.isfile(file):
        raise DdpwError(
            "launch() submits the script that calls it, and there is none in a notebook, at a "
            "prompt or under `python -c`. Put the code in a file, or use @remote."
        )
    return False, (file, *sys.argv[1:])


def launch(platform: Platform | None = None, /, **options: Any) -> None:
    """Run the calling script as a job, and exit with its code. Inside that job, only return.

    It takes a Platform, `@remote`'s options, and `devices`.
    """
    client = options.pop("client", None)
    platform = with_devices(options.pop("platform", platform), options, "launch()")
    if in_a_rank():
        return
    from ..control.run import calls
    from ..node.common import project_imports

    if project_imports.importing_script:
        return
    is_module, command = _own_command()
    kind: Any = "module" if is_module else "script"
    client = client and checked_client(client)
    sys.exit(calls.launch(JobSpec(platform, kind, command=command, client=client)))
