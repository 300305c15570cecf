"""The public Trainer. Only `fit` imports torch, because its caller has done so already."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ..api.launch import with_devices
from ..api.remote import SPELLINGS, translated
from ..api.task import checked_client
from ..api.wrapper import Wrapper
from ..spec.errors import DdpwError, PlatformError, RemoteError
from ..spec.messages import plural, warn
from ..spec.platform import Platform, device_type, given_fields
from ..spec.site import in_a_rank
from .settings import OPTION_NAMES, Settings

if TYPE_CHECKING:
    from torch.nn import Module
    from torch.utils.data import DataLoader

    from ..control.job import Job
    from .run import History, Order


class Trainer:
    """Trains a model with DDP on a Platform, and continues exactly where it was interrupted.

    Other keywords make or change the Platform: `devices`, `num_nodes`, and `@remote`'s options.
    """

    def __init__(
        self,
        platform: Platform | None = None,
        *,
        max_epochs: int | None = None,
        max_steps: int | None = None,
        precision: str = "fp32",
        accumulate_grad_batches: int = 1,
        gradient_clip_val: float | None = None,
        checkpoint_every: int | str | None = "10m",
        checkpoint_dir: str | os.PathLike[str] | None = None,
        log_every: int = 50,
        progress: bool = True,
        callbacks: Sequence[Any] = (),
        ddp_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self._settings = Settings(
            max_epochs=max_epochs,
            max_steps=max_steps,
            precision=precision,
            accumulate_grad_batches=accumulate_grad_batches,
            gradient_clip_val=gradient_clip_val,
            checkpoint_every=checkpoint_every,
            checkpoint_dir=checkpoint_dir,  # type: ignore[arg-type]
            log_every=log_every,
            progress=progress,
            callbacks=callbacks,
            ddp_options=ddp_options or {},
        )
        client = options.pop("client", None)
        self._client = client and checked_client(client)
        self.platform: Platform = _platform(platform, options)
        self.job: Job | None = None
        """The job of the latest `fit`; None if that trained in a job that existed already."""

    def fit(
        self,
        model: Module,
        train_loader: DataLoader[Any],
        val_loader: DataLoader[Any] | None = None,
        *,
        resume_from: Job | str | os.PathLike[str] | None = None,
    ) -> History:
        """Train and wait for the end. Leave the weights in `model`; return each epoch's metrics."""
        if not find_spec("numpy"):  # Installing torch does not bring it.
            raise DdpwError(
                f"The Trainer needs numpy, which {sys.executable} does not have. "
                'Run `pip install "ddpw-hpc[torch]"`.'
            )
        from . import checks, locations
        from .run import Order

        in_place = _ranks_exist()
        world = int(os.environ["WORLD_SIZE"]) if in_place else self.platform.world_size
        checks.check(model, train_loader, val_loader, self._settings, world)
        target = None if in_place else self.platform.target
        source = locations.source(resume_from, self._client, target)
        order = Order(model, train_loader, val_loader, self._settings, source, _on_terminal())
        self.job = None
        return self._fit_in_place(order) if in_place else self._fit_in_job(order)

    def _fit_in_place(self, order: Order) -> History:
        from . import loop, ranks

        own, asked, given = ranks.join(), self.platform, given_fields(self.platform)
        sized = given.keys() & {"n_nodes", "n_procs_per_node", "n_gpus_per_node"}
        placed = given.keys() & {"accelerator", "n_gpus_per_node"}
        other_size = sized and asked.world_size != own.world
        if own.rank == 0 and (other_size or (placed and device_type(asked) != own.device.type)):
            warn(
                f"fit trains in the running job, on {plural(own.world, 'rank')} "
                f"({own.device.type}), and not on the Trainer's {asked.world_size} "
                f"({device_type(asked)})."
            )
        # Under an agent, always draw the bar. Whoever follows the log shows it in place on a
        # terminal, and as lines elsewhere.
        order.live |= bool(os.environ.get("DDPW_BOARD"))
        return loop.Loop(order, own, given.get("seed")).run()

    def _fit_in_job(self, order: Order) -> History:
        from ..control.monitor.wait import follow
        from ..control.run import calls
        from . import loop

        model = order.model
        platform = self.platform.replace(name=self.platform.name or type(model).__name__)
        with order.portable():
            spec = Wrapper(platform, client=self._client).spec(loop.on_rank, order)
            try:
                self.job = job = calls.start(spec)
            except RemoteError as error:
                self.job = error.job
                raise
            has_waited = job._folder.kind.rented and not platform.detach
            if job._folder.kind.queued and not has_waited:
                follow(job._folder)
            result: tuple[dict[str, Any], History] = job.result()
            weights, history = result
            model.load_state_dict(weights)
        return history


def _platform(platform: Platform | None, options: dict[str, Any]) -> Platform:
    if "num_nodes" in options:
        if same := [name for name in options if SPELLINGS.get(name, name) == "n_nodes"]:
            raise PlatformError(f"num_nodes and {same[0]} are the same option. Give one of them.")
        options["n_nodes"] = options.pop("num_nodes")
    others = {name: value for name, value in options.items() if name != "devices"}
    translated(others, "Trainer", (*OPTION_NAMES, "devices", "num_nodes"))
    platform = with_devices(platform, options, "Trainer")
    if platform.engine == "ray":
        raise PlatformError("The Trainer needs ranks, and engine='ray' starts none. Leave it out.")
    return platform


def _ranks_exist() -> bool:
    from ..node.common import project_imports

    return (
        in_a_rank() and not project_imports.importing_script
    )  # While the script is being imported, submitting raises the error that explains this.


def _on_terminal() -> bool:
    """Whether standard output can redraw a line, as a terminal or a notebook's cell can."""
    return sys.stdout.isatty() or type(sys.stdout).__module__.startswith("ipykernel")
