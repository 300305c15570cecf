"""Facts that can be read from a Python file's source without running it."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...spec.library_variables import is_harmless_after_import

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

# Variables that torch, numpy or their native libraries read once, as they load.
_READ_AT_IMPORT = re.compile(
    r"(OMP|MKL|OPENBLAS|KMP|GOMP|BLIS|VECLIB|NPY|ATEN|GLOG|ONEDNN|DNNL|TRITON|FBGEMM)_\w*"
    r"|(PY)?TORCH\w*|TMPDIR|TMP|TEMP|CUDA_MODULE_LOADING"
)
_SETTERS = {"setdefault", "update", "pop", "__setitem__"}


def parse(path: str | Path) -> ast.Module:
    """Return a file's syntax tree, or an empty one if it cannot be read or parsed.

    Importing the file will report the problem.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(Path(path).read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def is_guard(node: ast.AST) -> bool:
    """Whether a node is `if __name__ == "__main__":`, in any of its spellings."""
    if not isinstance(node, ast.If):
        return False
    return any(
        isinstance(part, ast.Compare)
        and isinstance(part.ops[0], ast.Eq | ast.In)
        and "__name__" in (text := ast.unparse(part))
        and "'__main__'" in text
        and "__mp_main__" not in text
        for part in ast.walk(node.test)
    )


def guarded(tree: ast.Module) -> list[ast.stmt]:
    """Return the statements that run only when the file is the script."""
    guards = (
        node for node in _module_level(tree.body) if isinstance(node, ast.If) and is_guard(node)
    )
    return [statement for guard in guards for statement in guard.body]


def _module_level(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, Definition | ast.Lambda | ast.comprehension):
            yield from _module_level(ast.iter_child_nodes(node))


def bound_names(statements: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in _module_level(statements):
        if isinstance(node, Definition):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def declared_global(tree: ast.Module) -> set[str]:
    return {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}


def _written_keys(nodes: Iterable[ast.AST]) -> Iterator[str | None]:
    """Yield the environment variables that the code sets or unsets; None for a computed name."""
    for node in nodes:
        keys: list[ast.expr | None] = []
        if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            keys = [node.slice] if _last_name(node.value) == "environ" else []
        elif isinstance(node, ast.AugAssign) and _last_name(node.target) == "environ":
            keys = [None]
        elif isinstance(node, ast.Call):
            name, owner = _last_name(node.func), _last_name(getattr(node.func, "value", None))
            if name == "load_dotenv":
                keys = [None]
            elif name == "putenv" or (name in _SETTERS and owner == "environ"):
                keys = [*node.args[:1], *(ast.Constant(keyword.arg) for keyword in node.keywords)]
                keys = (
                    [*keys[0].keys, *keys[1:]] if keys and isinstance(keys[0], ast.Dict) else keys
                )
        for key in keys:
            yield (
                key.value if isinstance(key, ast.Constant) and isinstance(key.value, str) else None
            )


def _last_name(node: ast.AST | None) -> str | None:
    return getattr(node, "attr", None) or getattr(node, "id", None)


def _texts(tree: ast.AST) -> list[str]:
    return [
        n.value for n in ast.walk(tree) if isinstance(n, ast.Constant) and isinstance(n.value, str)
    ]


def early_setting(tree: ast.Module) -> str | None:
    """Return a variable that the file may set too late if torch is already loaded, or None."""
    keys = list(_written_keys(ast.walk(tree)))
    candidates = _texts(tree) if None in keys else []
    found = next((k for k in (*keys, *candidates) if k and _READ_AT_IMPORT.fullmatch(k)), None)
    if not found and None in _written_keys(_module_level(tree.body)):
        return "environment variables with computed names"
    return found


def prepares_imports(tree: ast.Module) -> bool:
    """Whether the file may set a variable or a search path that a library's import should see."""
    if not all(key and is_harmless_after_import(key) for key in _written_keys(ast.walk(tree))):
        return True
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute | ast.Subscript):
            is_stored = not isinstance(node.ctx, ast.Load)
            changed = node.value if isinstance(node, ast.Subscript) else node
            if is_stored and _is_of_sys(changed):
                return True
            if _last_name(node) in ("insert", "setdefault", "update") and _is_of_sys(node.value):
                return True
    return False


def _is_of_sys(node: ast.AST) -> bool:
    is_table = _last_name(node) in ("path", "modules", "meta_path")
    return is_table and _last_name(getattr(node, "value", None)) in ("sys", None)


def names_own_port(tree: ast.Module) -> bool:
    """Whether the file may send its ranks to a rendezvous other than ours."""
    forced = (n for n in ast.walk(tree) if _last_name(getattr(n, "func", None)) != "setdefault")
    return "MASTER_PORT" in _written_keys(forced) or any("tcp://" in text for text in _texts(tree))
