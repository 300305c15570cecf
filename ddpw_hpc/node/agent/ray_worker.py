"""Each of Ray's workers imports this as it starts, to find the project where the task does."""

import os
import pkgutil
import sys
from pathlib import Path

from ...store.folder import JobFolder
from ..common import project_imports


def _use_snapshot(job: JobFolder) -> None:
    project_imports.use_snapshot(job)
    # Ray passes on the script's folder and the working directory as the head has them, but this
    # host's copy may lie elsewhere.
    scripts = (project_imports.frozen(job, script) for script in job.manifest.code.scripts.values())
    sys.path[:0] = map(os.path.dirname, scripts)
    sys.path.append(project_imports.frozen(job, os.getcwd()))
    # Ray puts the task's working directory first on `sys.path`, where the code may have changed.
    live = job.manifest.cwd
    if (frozen := project_imports.frozen(job, live)) != live:
        sys.path_importer_cache[live] = pkgutil.get_importer(frozen)


if "DDPW_JOB_DIR" in os.environ:
    _use_snapshot(JobFolder(Path(os.environ["DDPW_JOB_DIR"])))
