"""What a Python that a rank starts does first: it enters the job's view, and raises the shield.

That Python may be of any version, and should start quickly. So this file loads the few modules
that it needs under a package name of its own, without the rest of ddpw_hpc.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))


def _load(folder: str, name: str) -> "Any":
    package = "_ddpw_" + os.path.basename(folder)
    if package not in sys.modules:
        sys.modules[package] = type(sys)(package)
        sys.modules[package].__path__ = [folder]
    return __import__(package + "." + name, fromlist=[name])


def _prepare() -> None:
    common = os.path.dirname(_HERE)
    hooks = _load(common, "import_hooks")
    if "DDPW_VIEW" in os.environ:
        folder = os.path.join(os.path.dirname(os.path.dirname(common)), "view")
        _load(folder, "imports").enter_at_start(os.environ["DDPW_VIEW"], hooks.when_imported)
    if "DDPW_JOB_DIR" in os.environ:
        _load(common, "hydra_folders").keep_apart()
    if "DDPW_MEMBER" in os.environ:
        breakpoints = _load(common, "breakpoints")
        breakpoints.redirect()
        breakpoints.examine_at_exit()
    if "DDPW_SHIELD" in os.environ:
        _load(common, "shield").install_at_start()
    if "DDPW_AUTO_RESUME" in os.environ:
        for name in hooks.TRAINER_MODULES:
            hooks.when_imported(name, _attach_to_trainer)


def _attach_to_trainer(module: "Any") -> None:
    """Load all of ddpw_hpc, which takes little time beside the framework that has just loaded."""
    __import__("ddpw_hpc.node.frameworks.auto_resume", fromlist=["attach"]).attach(module)


def _load_the_hidden_one() -> None:
    """Load the `sitecustomize` that this file hides, if there is one."""
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        sys.modules[__name__] = own
        if error.name != __name__:
            raise


if __name__ == "sitecustomize":
    if sys.hexversion >= 0x030A0000:
        _prepare()
    _load_the_hidden_one()
