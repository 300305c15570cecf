"""The environment variables that ddpw_hpc sets in a job."""

from collections.abc import Iterable, Mapping

from .library_variables import set_by_libraries

RAY_TOKEN = "DDPW_RAY_TOKEN"
"""The variable that takes a job's Ray token from whatever starts its agents to each of them."""
_MARK = "DDPW_SET_FOR_"

TORCHRUN_VARIABLES = frozenset(
    {
        "RANK",
        "LOCAL_RANK",
        "WORLD_SIZE",
        "LOCAL_WORLD_SIZE",
        "GROUP_RANK",
        "GROUP_WORLD_SIZE",
        "NODE_RANK",
        "ROLE_RANK",
        "ROLE_NAME",
        "ROLE_WORLD_SIZE",
        "MASTER_ADDR",
        "MASTER_PORT",
        "TORCHELASTIC_RESTART_COUNT",
        "TORCHELASTIC_MAX_RESTARTS",
        "TORCHELASTIC_RUN_ID",
        "TORCHELASTIC_USE_AGENT_STORE",
        "TORCHELASTIC_ERROR_FILE",
    }
)
OWN_VARIABLES = frozenset(
    {
        "DDPW_JOB_ID",
        "DDPW_JOB_DIR",
        "DDPW_ATTEMPT",
        "DDPW_OUTPUT_DIR",
        "DDPW_CHECKPOINT_DIR",
        "DDPW_ACCELERATOR",
        "DDPW_DEVICE",
        "DDPW_COMM_BACKEND",
        "DDPW_TRIAL",
        "DDPW_BOARD",
        "DDPW_VIEW",
        "DDPW_VIEW_BASE",
        "DDPW_SHIELD",
        "DDPW_AUTO_RESUME",
        "DDPW_SEATS",
        "DDPW_NODES",
        "DDPW_PDB",
        "DDPW_MEMBER",
        "DDPW_THREADS",
        "DDPW_REACHED_AT",
        RAY_TOKEN,
    }
)
RESERVED = TORCHRUN_VARIABLES | OWN_VARIABLES


def marked(variables: Mapping[str, str], owner: str, also: Iterable[str] = ()) -> dict[str, str]:
    """Return another library's variables, plus one that lists them as set by this job.

    The list lets `without_outer_job` tell them from the user's own. `also` adds further names to
    it.
    """
    return {**variables, _MARK + owner: " ".join([*variables, *also])}


def without_outer_job(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment without what a surrounding job of ours or a library has set in it."""
    marks = [name for name in environment if name.startswith(_MARK)]
    ours = RESERVED.union(
        set_by_libraries(environment), marks, *(environment[mark].split() for mark in marks)
    )
    clean = {name: value for name, value in environment.items() if name not in ours}
    if environment.get("DDPW_THREADS") == environment.get("OMP_NUM_THREADS"):
        clean.pop("OMP_NUM_THREADS", None)
    return clean
