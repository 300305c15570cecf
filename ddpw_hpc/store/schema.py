"""The records in a job folder. A field added later needs a default, so that old folders open."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

from ..spec.address import Address
from ..spec.site import Site
from ..spec.states import State
from ..spec.terms import Terms


@dataclass(frozen=True)
class Code:
    """Where a job's code is, and how to load it."""

    root: str | None = None
    """The project's folder on the caller's side."""
    snapshot: str | None = None
    """The project's snapshot, or None if the job runs in place."""
    own_copy: bool = False
    """Whether the job starts in its own copy of the snapshot."""
    sys_path: list[str] = field(default_factory=list)
    """What the caller had on `sys.path` beyond its interpreter's own folders."""
    main_file: str | None = None
    """The caller's script, if the payload refers to it by name."""
    main_module: str | None = None
    """The script's module name, if it was started with `python -m`."""
    module_files: dict[str, str] = field(default_factory=dict)
    """The files of project modules that the payload names."""
    scripts: dict[str, str] = field(default_factory=dict)
    """For a command: the project's files that it runs, by their position in it."""
    own_modules: list[str] = field(default_factory=list)
    """The top-level module names under which the project's own files are imported."""
    preload: list[str] = field(default_factory=list)
    """The modules that the task is known to need, which are imported before the fork."""
    fresh_because: str | None = None
    """Why ranks need fresh interpreters, if they do."""
    own_rendezvous: bool = False
    """Whether the code picks a rendezvous port of its own."""
    python: str | None = None
    """The Python version that code sent by value was compiled for."""
    start_in: str = ""
    """The subfolder of its own copy that the job starts in."""
    left_out: list[str] = field(default_factory=list)
    """For a job that goes to another machine: some of the files and folders that are not sent."""
    runs_python: bool = False
    """Whether the task is a command that starts Python on the project's code, with no shell."""
    commit: str | None = None
    """The commit that the project's git work tree was at."""
    branch: str | None = None
    git_folder: str | None = None
    """What `.git` leads to in the job's view."""
    warm_up: list[str] = field(default_factory=list)
    """Dotted names in the task's libraries, which are loaded before the fork where possible."""


@dataclass(frozen=True)
class Signature:
    """What a swept function takes, so that later trials can be checked and labelled without it."""

    positional: list[str]
    required: list[str]
    """The parameters that each trial has to give."""
    takes_more: bool
    """Whether it takes any number of positional arguments."""
    common: dict[str, Any]
    """The keywords that go to every trial. Only numbers are shown, as text may be a secret."""
    reference: str = ""
    """Its name as `MODULE:NAME`, if it can be imported by that."""


@dataclass(frozen=True)
class SweepPlan:
    """How many trials a sweep has, how many run at once, and whether they share allocations."""

    count: int
    """The trials that it was submitted with. `Trials.count` includes those added later."""
    parallelism: int
    """The most workers at once."""
    pack: bool
    at_once: int | None = None
    """If each worker has several lanes: the most trials at once, in all workers together."""
    signature: Signature | None = field(default=None, metadata={"record": Signature})
    made_by: str = ""
    """The library that has made the trials' arguments, if it was not the user."""
    directions: list[str] = field(default_factory=list)
    """For a search: whether to minimize or maximize each of the objective's values."""


@dataclass(frozen=True)
class Growth:
    """`growth-K/growth.json`: trials that were added to a launch, and the workers added for them.

    One without trials is a seal, after which the launch takes no more.
    """

    first: int
    stop: int
    first_worker: int = 0
    workers: int = 0
    token: str = ""
    """A random name for the request, so that one that is repeated adds its trials once."""


@dataclass(frozen=True)
class Findings:
    """`search.json`, in a try's folder: what a search's trial has drawn, and how it has ended."""

    parameters: dict[str, Any]
    values: list[float] = field(default_factory=list)
    pruned: bool = False


@dataclass(frozen=True)
class Away:
    """The mark of a job that runs on other machines, so that its folder here is a mirror."""

    config_files: list[str]
    """The files in which its targets are looked up, until one of them takes the job."""


@dataclass(frozen=True)
class Part:
    """One host's share of a job that several plain hosts run: a node, or some trials."""

    index: int
    first: int = 0
    stop: int = 0


@dataclass(frozen=True)
class Place:
    """All that is needed to reach one machine of a job, with no configuration."""

    target: str
    address: Address = field(metadata={"record": Address})
    platform: dict[str, Any]
    """The job's Platform, with that target's defaults applied."""
    site: Site = field(metadata={"record": Site})
    python: str | None = None
    """The first choice of an interpreter for ddpw's own steps."""
    part: Part | None = field(default=None, metadata={"record": Part})
    parallelism: int = 1


@dataclass(frozen=True)
class Places:
    """`places.json`, in the mirror of a job that is away."""

    places: list[Place] = field(metadata={"record": Place})


@dataclass(frozen=True)
class Note:
    """`waiting.json`: what a job on a plain host waits for."""

    text: str


@dataclass(frozen=True)
class Manifest:
    """`job.json`: everything about a job that is fixed at submission."""

    id: str
    name: str
    created: float
    kind: str
    platform: dict[str, Any]
    argv: list[str]
    """The command; for a function, the caller's `sys.argv`."""
    cwd: str
    python: str
    """The caller's interpreter."""
    runtime: str
    """The copy of ddpw_hpc that runs the job."""
    code: Code = field(metadata={"record": Code})
    site: Site = field(default_factory=Site, metadata={"record": Site})
    profiles: dict[str, Any] = field(default_factory=dict)
    """For a script that calls `Platform.from_profile` when a rank imports it."""
    parents: list[str] = field(default_factory=list)
    """The folders of the jobs in `after`."""
    sweep: SweepPlan | None = field(default=None, metadata={"record": SweepPlan})
    in_process: bool = False
    """Whether it ran inside the caller, which stores neither code nor arguments."""
    away: Away | None = field(default=None, metadata={"record": Away})
    part: Part | None = field(default=None, metadata={"record": Part})
    stores_none: bool = False
    """Whether a result of None is stored like any other, so that a missing result is a lost one.

    An older job's runtime stores nothing for None.
    """
    is_delivered: bool = False
    """Whether the job came over SSH, so that its project is on another machine."""
    revision: str = ""
    """A random name for the retry that made this manifest. It is empty in the first one."""
    changed: list[str] = field(default_factory=list)
    """The Platform fields that retries have changed so far."""
    code_folder: str = ""
    """After a refresh: the subfolder of the job that holds what belongs to the new code."""
    terms: Terms | None = field(default=None, metadata={"record": Terms})


@dataclass(frozen=True)
class Process:
    """A process, told apart from later ones with the same id."""

    host: str
    pid: int
    birth: str


@dataclass(frozen=True)
class Submission:
    """`submission.json`: who made a launch and when. It is written before the target is asked."""

    created: float
    first_attempt: int
    caller: Process = field(metadata={"record": Process})
    attached: bool = False
    """Whether the job ends with its caller."""
    slot: int = 0
    """Which share of the GPUs the job gets, among local jobs that an Executor runs at once."""
    manifest: Manifest | None = field(default=None, metadata={"record": Manifest})
    """What takes the place of `job.json`, if this or an earlier retry has changed the job."""
    first_trial: int = 0
    """The first trial that this launch runs. It is above 0 if the launch is only for new ones."""


@dataclass(frozen=True)
class Handle:
    """`handle.json`: what identifies a launch to its target, such as a Slurm id or a process."""

    slurm_id: str | None = None
    cluster: str | None = None
    process: Process | None = field(default=None, metadata={"record": Process})
    time: float = field(default_factory=time.time)


@dataclass(frozen=True)
class Begin:
    """`begin.json`: an attempt has its resources."""

    time: float
    deadline: float | None = None
    """When the allocation ends."""
    restarts: int = 0
    """Slurm's count of requeues."""
    log_offset: int = 0
    """Where this attempt's part of the batch log starts."""
    hosts: list[str] = field(default_factory=list)
    """Slurm's names for the nodes, in order."""
    signals_all: bool = False
    """Whether Slurm may signal every process of the job, and not only its tasks."""
    limits_rss: bool = False
    """Whether Slurm applies the memory limit to the sum of the processes' resident sizes."""
    has_checkpoints: bool | None = None
    """Whether there was anything in `checkpoint_dir`."""
    held_until: float | None = None
    """When the job loses its nodes, if its own time limit does not decide that."""
    in_place: bool = False
    """Whether the agents of the attempt before went on to this one."""


@dataclass(frozen=True)
class Arrival:
    """`node-N.json`: an agent is up. The first node's says where the ranks meet."""

    host: str
    pid: int
    addresses: list[str] = field(default_factory=list)
    port: int = 0
    store: bool = False
    """Whether a TCPStore of ours listens on the port."""
    door: str = ""
    """The name of the socket at which the agent lets the job's owner in."""
    slurm_job: str | None = None
    slurm_node: str | None = None


@dataclass(frozen=True)
class Failure:
    """One thing that went wrong."""

    kind: str
    """`exception`, `exit`, `signal`, `peer`, `result`, `start`, `setup`, `hang`, `timeout`,
    `memory`, `disk`, `killed`, `lost`, `preempted`, `cancelled`, `requeued`, `lease`
    or `trials`."""
    message: str
    time: float = field(default_factory=time.time)
    rank: int | None = None
    host: str | None = None
    traceback: str = ""
    exit_code: int = 1
    exception: str | None = None
    """The pickled exception, in base 64."""
    memory_limit: int | None = None
    """For a kill in a cgroup, the bytes that were allowed."""


@dataclass(frozen=True)
class Usage:
    """`usage-N.json`: what one node's processes have used so far."""

    seconds: float = 0
    cpu_seconds: float = 0
    peak_memory: int = 0
    """Bytes, counted in the way that the memory limit is applied."""
    gpu_utilisation: float | None = None
    gpu_peak_memory: int | None = None
    gpu_total_memory: int | None = None


@dataclass(frozen=True)
class Held:
    """`held/*.json`: how long keep-alive held GPUs for one rank, or for one waiting caller."""

    gpu_seconds: float
    in_task: bool


@dataclass(frozen=True)
class Done:
    """`done-N.json`: one node's ranks have all ended."""

    host: str
    failures: list[Failure] = field(default_factory=list, metadata={"record": Failure})
    finished: list[int] = field(default_factory=list)
    """The ranks that ended well."""
    requeue: bool = False
    stopped: bool = False
    """Whether the agent ended a rank that was still running."""
    signalled: bool = False
    """Whether the node got SIGTERM."""
    calls: int = 0
    """How often its ranks called `should_stop()`."""
    signalled_at: float | None = None
    """When the first SIGTERM came, by this node's clock."""
    caught: str = ""
    """The name of a signal that a rank caught itself, after which it exited with code 0."""
    said_stop: bool = False
    """Whether `should_stop()` returned true."""
    memory_kills: int | None = None
    """How many processes were killed for lack of memory, or None if that could not be counted."""
    log_sizes: dict[str, int] = field(default_factory=dict)
    """The final length in bytes of each rank's log, by rank."""
    stays: bool = False
    """Whether the agent waits to hear if it is to fork the ranks again."""


@dataclass(frozen=True)
class Count:
    """A record of one number.

    `calls-N.json` counts a node's `should_stop()` calls, and `calls-all.json` holds the highest of
    those. `pulse-N.json` counts a node's signs of life, and `size.json` the workers that a sweep's
    launch has asked for.
    """

    count: int


@dataclass(frozen=True)
class Stacks:
    """`stacks-REQUEST-N.json`: the Python stacks of one node's ranks."""

    host: str
    by_rank: dict[str, str]


@dataclass(frozen=True)
class End:
    """`end.json`, of an attempt or of a whole run. The first one written stands."""

    reason: str
    """`completed`, `failed`, `timeout`, `preempted`, `worker_lost`, `requeued` or `cancelled`."""
    failure: Failure | None = field(default=None, metadata={"record": Failure})
    time: float = field(default_factory=time.time)
    note: str = ""
    """Why no further attempt followed, where one might have."""

    @property
    def state(self) -> State:
        plain = self.reason in ("completed", "timeout", "cancelled")
        return State(self.reason) if plain else State.FAILED

    @property
    def exit_code(self) -> int:
        if self.failure is None:
            return int(self.reason != "completed")
        return {"timeout": 124, "cancelled": 130}.get(self.reason, self.failure.exit_code or 1)


@dataclass(frozen=True)
class Retired:
    """`retired-K.json`, in a mirror: a rented box was released, and is not contacted again."""

    end: End = field(metadata={"record": End})
    lost: list[str] = field(default_factory=list)
    """The kinds of files that could not all be fetched."""
    why: str = ""


@dataclass(frozen=True)
class Try:
    """`trials/B/I.K.json`: the claim on try K of trial I, and later that try's end.

    A try that succeeds is recorded as `I.json` instead.
    """

    number: int
    launch: int
    worker: str
    started: float
    alone: bool
    """Whether it had the allocation to itself."""
    used: int = 0
    """The tries of this launch that count against `retry`."""
    cut_offs: int = 0
    """The tries that do not count against `retry`, because the trial was not at fault."""
    end: End | None = field(default=None, metadata={"record": End})
    final: bool = False
    """Whether the trial gets no further try in this launch."""
    results: dict[str, str] = field(default_factory=dict)
    """Small results by rank, pickled, in base 64."""
    remarks: list[str] = field(default_factory=list)
    """What the user should know about the try, besides its end."""
    needs_gpus: bool = False
    """Whether the trial gets its GPUs to itself, since it ran out of memory beside others."""


@dataclass(frozen=True)
class Turn:
    """`turn-N.json`: the try that a worker's first node has claimed."""

    trial: int | None
    """The trial's number, or None to tell the other nodes that the worker ends."""
    number: int = 0


def cancelled(message: str) -> End:
    return End("cancelled", Failure("cancelled", message))
