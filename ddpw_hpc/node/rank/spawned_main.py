"""What multiprocessing runs as `__main__` in a spawned child, if the task came by value.

There is no script to import then, so the child takes the definitions from the job's payload. It
does so only when it needs one, because the payload may be large.
"""

import functools as _functools
import os as _os
from pathlib import Path as _Path
from typing import Any as _Any


@_functools.cache
def _loaded() -> tuple[dict[str, _Any], object]:
    from ddpw_hpc.node import payload
    from ddpw_hpc.node.common import script_module
    from ddpw_hpc.store.folder import JobFolder

    job, trial = JobFolder(_Path(_os.environ["DDPW_JOB_DIR"])), _os.environ.get("DDPW_TRIAL")
    call = payload.read(job, None if trial is None else int(trial))
    return script_module.copies(), call


def __getattr__(name: str) -> _Any:
    if name.startswith("__") or name not in _loaded()[0]:
        raise AttributeError(f"The task's script has not sent {name!r} to the job.")
    return _loaded()[0][name]
