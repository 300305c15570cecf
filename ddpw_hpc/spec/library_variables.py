"""The variables that a library sets for its own process, which a job must not inherit."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress

# These hold the address of a helper process or of a function, and mean nothing anywhere else.
_OF_ONE_PROCESS = {"WANDB_SERVICE", "_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR"}
_INDUCTOR, _TRITON = "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"


def set_by_libraries(environment: Mapping[str, str]) -> set[str]:
    """Return the names of those variables. A value that the user chose does not count."""
    found = set()
    if cache := environment.get(_INDUCTOR):
        if cache == _inductors_default():
            found.add(_INDUCTOR)
        if re.fullmatch(re.escape(cache) + r"/triton/\d+", environment.get(_TRITON, "")):
            found.add(_TRITON)
    if found and "DDPW_JOB_ID" not in environment:  # A rank's child starts with the rank's values.
        with suppress(OSError), open("/proc/self/environ", "rb") as file:
            at_start = os.fsdecode(file.read()).split("\0")
            found = {name for name in found if f"{name}={environment[name]}" not in at_start}
    return found | _OF_ONE_PROCESS


def _inductors_default() -> str:
    import getpass
    import tempfile

    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"uid_{os.getuid()}"
    return os.path.join(
        tempfile.gettempdir(), "torchinductor_" + re.sub(r'[\\/:*?"<>|]', "_", user)
    )


def is_harmless_after_import(name: str) -> bool:
    """Whether a variable has the same effect if it is set after Hugging Face's libraries load."""
    pattern = (
        r"TOKENIZERS_PARALLELISM|CUDA_VISIBLE_DEVICES|CUBLAS_WORKSPACE_CONFIG|PYTHONHASHSEED"
        r"|(LOCAL_)?(RANK|WORLD_SIZE)|(MASTER|NCCL|GLOO)_\w+|WANDB_(?!MODE$)\w+|\w+_(TOKEN|KEY)"
    )
    return bool(re.fullmatch(pattern, name))
