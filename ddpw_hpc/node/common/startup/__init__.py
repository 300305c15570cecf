"""The folder on PYTHONPATH through which any Python that a rank starts runs `sitecustomize`."""

import os


def offer() -> None:
    """Put this folder first on PYTHONPATH."""
    others = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    folders = dict.fromkeys(filter(None, [os.path.dirname(__file__), *others]))
    os.environ["PYTHONPATH"] = os.pathsep.join(folders)
