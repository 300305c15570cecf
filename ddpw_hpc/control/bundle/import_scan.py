"""Following a task's imports through the project, to learn what is useful and safe to preload."""

from __future__ import annotations

import ast
import functools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ...node.common.library_folders import installed_in
from ...node.common.project_imports import editable_tables, is_installed
from . import source_facts

_TRAINING_LIBRARIES = {
    "accelerate",
    "deepspeed",
    "diffusers",
    "lightning",
    "pytorch_lightning",
    "timm",
    "torchvision",
    "transformers",
}
_TORCH_LIBRARIES = _TRAINING_LIBRARIES | {"torch", "torchaudio", "torchmetrics", "torch_geometric"}
# Forking after these is safe, and their import does not read a rank's variables. Lightning's does.
_SHARED_BY_RANKS = ("transformers", "accelerate")
# These have to be imported before the libraries above, or set variables for them.
_COME_FIRST = {"unsloth", "comet_ml", "modelscope", "dotenv", "rootutils", "pyrootutils"}
# The first optimiser or DDP call imports torch._dynamo, which takes as long as torch itself.
_NEEDS_DYNAMO = {
    "optim",
    "DistributedDataParallel",
    "compile",
    "fsdp",
    "_dynamo",
    "Trainer",
}


@dataclass
class Findings:
    """What a scan has learnt about a task's code."""

    files: dict[str, Path] = field(default_factory=dict)
    """The project's modules that the task may import."""
    libraries: set[str] = field(default_factory=set)
    """The top-level packages outside the project that the task is seen to import."""
    names: set[str] = field(default_factory=set)
    """Every identifier in the code that the task reaches."""
    fresh_because: str | None = None
    own_rendezvous: bool = False
    outside: set[str] = field(default_factory=set)
    """The modules that the task may import and that are not the project's."""
    used: set[str] = field(default_factory=set)
    """The dotted names from such modules that the task is seen to import or to use."""
    prepares_imports: bool = False
    """Whether the code may change what a later import does."""

    def warm_up(self) -> list[str]:
        """Return the dotted names that are safe to load as well, once torch is loaded."""
        if self.prepares_imports or self.outside & _COME_FIRST:
            return []
        return sorted(name for name in self.used if name.partition(".")[0] in _SHARED_BY_RANKS)

    def preload(self) -> list[str]:
        """Return the libraries that are worth importing before the ranks are forked."""
        if not self.libraries & _TORCH_LIBRARIES:
            return ["numpy"] if "numpy" in self.libraries else []
        trains = self.names & _NEEDS_DYNAMO or self.libraries & _TRAINING_LIBRARIES
        return ["torch", "torch._dynamo"] if trains else ["torch"]


def locate(name: str, search_path: Iterable[str], *, or_library: bool = False) -> Path | None:
    """Return a module's source file, or None if it has none outside the installed libraries.

    With `or_library`, a library that `pip install --target` has put on the path counts too.
    """
    top, *rest = name.split(".")
    bases = [Path(folder, top) for folder in search_path]
    hooked = (table[top] for table in editable_tables() if top in table)
    bases += [Path(path.removesuffix("/__init__.py").removesuffix(".py")) for path in hooked]
    for base in (base.joinpath(*rest) for base in bases):
        for file in (base / "__init__.py", base.with_name(f"{base.name}.py")):
            if os.path.isfile(file) and not is_installed(str(file.parent)):
                return file if or_library or not is_installed(str(file)) else None
    return None


def library_files(modules: Iterable[str], search_path: list[str]) -> list[Path]:
    """Return the sources that these modules import from `pip install --target` folders.

    Another machine does not have such folders, so it needs the files as it needs the project's.
    """
    if not (folders := [folder for folder in search_path if installed_in(folder)]):
        return []
    scanner = _Scanner(folders, or_library=True)
    for module in modules:
        scanner.imports(module)
    scanner.exhaust()
    return [file.resolve() for file in scanner.found.files.values()]


def scan(
    search_path: list[str],
    *,
    script: tuple[str, Path] | None = None,
    as_main: bool = False,
    modules: Iterable[str] = (),
    names: Iterable[str] = (),
) -> Findings:
    """Follow the imports that a task reaches, and return the findings.

    The scan starts from `script` (a module name and a file), from `modules`, and from the
    definitions that are called `names`.
    """
    scanner = _Scanner(search_path)
    scanner.use(names)
    if script:
        scanner.enter(*script, as_main=as_main)
    for module in modules:
        scanner.imports(module)
    scanner.work_off()
    found = scanner.found
    libraries, reached, used = set(found.libraries), set(found.names), set(found.used)
    # Code that nothing names may still run, so scan it too for the safety checks. It does not count
    # towards `libraries` and `names`.
    scanner.exhaust()
    found.libraries, found.names, found.used = libraries, reached, used
    return found


class _Scanner:
    def __init__(self, search_path: list[str], *, or_library: bool = False) -> None:
        self.found = Findings()
        self.unused: dict[str, list[tuple[str, ast.AST]]] = defaultdict(list)
        """Top-level definitions that nothing has named so far, each with its package."""
        self._locate = functools.partial(locate, search_path=search_path, or_library=or_library)
        self._seen: set[str] = set()
        self._work: list[tuple[str, ast.AST]] = []

    def use(self, names: Iterable[str]) -> None:
        for name in names:
            self.found.names.add(name)
            self._work += self.unused.pop(name, [])

    def imports(self, name: str) -> None:
        parts = name.split(".")
        self.use(parts)
        for module in (".".join(parts[: length + 1]) for length in range(len(parts))):
            if module and module not in self._seen:
                self._seen.add(module)
                if parts[0] != "ddpw_hpc" and (file := self._locate(module)):
                    self.enter(module, file)
                else:
                    self.found.outside.add(module)
                    if parts[0] not in self.found.files:
                        self.found.used.add(module)
                    if module == parts[0]:
                        self.found.libraries.add(module)
        if parts[0] == "ddpw_hpc" and "functional" in parts:
            self.found.libraries.add("torch")
            self.use(["DistributedDataParallel"])
        elif name in ("ddpw_hpc.Trainer", "ddpw_hpc.training.loop"):
            self.found.libraries.add("torch")
            self.use(["Trainer"])

    def enter(self, module: str, file: Path, as_main: bool = False) -> None:
        tree, found = source_facts.parse(file), self.found
        found.files[module] = file
        found.own_rendezvous |= source_facts.names_own_port(tree)
        found.prepares_imports |= source_facts.prepares_imports(tree)
        if not found.fresh_because and (variable := source_facts.early_setting(tree)):
            found.fresh_because = f"{file.name} sets {variable}, which libraries read as they load"
        package = module if file.name == "__init__.py" else module.rpartition(".")[0]
        for statement in tree.body:
            if isinstance(statement, source_facts.Definition) and statement.name not in found.names:
                self.unused[statement.name].append((package, statement))
            elif source_facts.is_guard(statement) and not as_main:
                self.unused["__name__ guard"].append((package, statement))
            else:
                self._work.append((package, statement))

    def exhaust(self) -> None:
        """Scan all that is left, whether or not anything names it."""
        while self._work or self.unused:
            self.use(list(self.unused))
            self.work_off()

    def work_off(self) -> None:
        while self._work:
            package, statement = self._work.pop()
            for node in _executed(statement):
                if isinstance(node, ast.Name):
                    self.use([node.id])
                elif isinstance(node, ast.Attribute):
                    owner = getattr(node.value, "id", None)
                    if owner == "ddpw_hpc" or (owner in _SHARED_BY_RANKS and owner in self._seen):
                        self.imports(f"{owner}.{node.attr}")
                    elif (owner, node.attr) != ("re", "compile"):
                        self.use([node.attr])
                elif isinstance(node, ast.Import):
                    for alias in node.names:
                        self.imports(alias.name)
                elif isinstance(node, ast.ImportFrom):
                    above = package.rsplit(".", node.level - 1)[0] if node.level else ""
                    for alias in node.names:
                        self.imports(".".join(filter(None, (above, node.module, alias.name))))


def _executed(node: ast.AST) -> Iterator[ast.AST]:
    """Yield a node and all that it contains, except the bodies of `if TYPE_CHECKING` blocks."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        for_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
        pending += node.orelse if for_types else ast.iter_child_nodes(node)  # type: ignore[attr-defined]
