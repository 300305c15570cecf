"""How a function gets to its ranks: by name from the snapshot, or by value."""

import pytest


@pytest.mark.torch
def test_classes_from_the_script_work_in_arguments_results_and_workers(here):
    assert (
        here.python(
            """
        import dataclasses, torch

        @dataclasses.dataclass
        class Squares(torch.utils.data.Dataset):
            size: int
            def __len__(self): return self.size
            def __getitem__(self, index): return index**2

        @wrapper(P(ipc_groups=None, n_procs_per_node=2))
        def task(data, global_rank):
            method = ["fork", "spawn"][global_rank]
            options = dict(num_workers=1, multiprocessing_context=method)
            loader = torch.utils.data.DataLoader(data, **options)
            return Squares(int(sum(loader))), isinstance(data, Squares), sys.argv

        if __name__ == "__main__":
            out([[value == Squares(14), *rest] for value, *rest in task(Squares(4)).results()])
        """,
            "--flag",
        )
        == [[True, True, ["main.py", "--flag"]]] * 2
    )


def test_a_later_process_reads_results_of_the_projects_classes(here):
    here.write("shapes.py", "class Box:\n    def __repr__(self): return 'a box'")
    job = here.python("""
        import dataclasses, shapes
        @dataclasses.dataclass
        class Score: value: object
        def task(): return Score(shapes.Box())
        if __name__ == "__main__":
            out(Wrapper(P(ipc_groups=None)).submit(task).id)
    """)
    assert here.ddpw("result", job, cwd=here.root).stdout == "Score(value=a box)\n"


def test_an_unguarded_script_runs_once(here):
    assert here.python("""
        with open("runs", "a") as file: file.write("x")
        FACTOR = 3
        @wrapper(P(ipc_groups=None, n_procs_per_node=2))
        def task(global_rank): return FACTOR * global_rank
        out(task().results())
    """) == [0, 3]
    assert (here.dir / "runs").read_text() == "x"
    assert len(here.jobs()) == 1


def test_a_module_that_submits_on_import_is_stopped(here):
    here.script("def task(): pass\nWrapper(P(ipc_groups=None)).run(task)", name="eager.py")
    assert "under `if __name__" in here.python("failure(lambda: __import__('eager'))")["text"]
    assert len(here.jobs()) == 1


@pytest.mark.slow
def test_closures_partials_methods_and_guarded_functions(here):
    assert here.python("""
        import functools
        calls = Wrapper(P(ipc_groups=None))
        def add(a, b): return a + b
        class Model:
            def __init__(self, size): self.size = size
            def __call__(self): return self.size
            @wrapper(P(ipc_groups=None))
            def fit(self, more): return self.size + more
        def main():
            offset = 5
            return calls.run(lambda: add(offset, 1))
        if __name__ == "__main__":
            def late(): return add(1, 1)
            out(main()); out(calls.run(late)); out(calls.run(functools.partial(add, 3), 4))
            out(calls.run(Model(8))); out(Model(8).fit.run(1))
    """) == [6, 2, 7, 8, 9]


def test_a_notebook_function_keeps_its_source_lines(here):
    error = here.python("""
        import linecache
        cell = "def task():\\n    return {}['missing key']\\n"
        linecache.cache["<cell-1>"] = (len(cell), None, cell.splitlines(True), "<cell-1>")
        del __file__
        exec(compile(cell, "<cell-1>", "exec"))
        failure(lambda: Wrapper(P(ipc_groups=None)).run(task))
    """)
    assert "return {}['missing key']" in error["traceback"]


def test_globals_set_under_the_guard_or_through_global_are_sent(here):
    here.write(
        "settings.py", "DEPTH = 1\ndef configure(depth):\n    global DEPTH\n    DEPTH = depth"
    )
    assert here.python("""
        import threading, settings
        LR, MODE = 0.1, "slow"
        def choose():
            global MODE
            MODE = "fast"
        def helper(): return [LR, MODE]
        class Data:
            def size(self): return SIZE
        def task(data): return [*helper(), data.size(), settings.DEPTH]
        if __name__ == "__main__":
            LR, SIZE, unused = 0.5, 7, threading.Lock()
            choose(); settings.configure(9)
            out(Wrapper(P(ipc_groups=None)).run(task, Data()))
    """) == [0.5, "fast", 7, 9]
    assert "warning" not in here.last.stdout


def test_other_globals_that_differ_get_a_warning_by_name(here):
    here.write("settings.py", "DEPTH = 1")
    here.python("""
        import settings
        CONFIG, SAME, PID = {"lr": 0.1}, {1, 2.5, "x"}, os.getpid()
        class Defaults: width = 1
        def task(): return CONFIG["lr"], SAME, settings.DEPTH, Defaults.width
        if __name__ == "__main__":
            CONFIG["lr"] = settings.DEPTH = Defaults.width = 2
            Wrapper(P(ipc_groups=None)).run(task)
    """)
    warned = {line.split()[4] for line in here.last.stdout.splitlines()}
    assert warned == {"CONFIG", "settings.DEPTH", "Defaults.width"}


def test_a_guarded_global_that_cannot_travel_is_named(here):
    error = here.python("""
        def task(): print("x", file=LOG)
        if __name__ == "__main__":
            LOG = open("log", "w")
            failure(lambda: Wrapper(P()).submit(task))
    """)
    assert "the global LOG" in error["text"]


@pytest.mark.parametrize(
    "command", [["python", "-m", "pkg.train"], ["ddpw", "run", "-m", "pkg.job"]]
)
def test_modules_of_a_package_import_their_siblings_from_the_snapshot(here, command):
    here.write("pkg/__init__.py")
    here.write("pkg/parts.py")
    here.write("pkg/job.py", "from . import parts\nprint(parts.__file__)")
    here.script(
        """
        from . import parts
        def task(): print(parts.__file__)
        if __name__ == "__main__": Wrapper(P(ipc_groups=None)).run(task)
        """,
        name="pkg/train.py",
    )
    assert here.run(*command).stdout.startswith(str(here.home / "views"))


def test_a_function_from_a_file_loaded_by_path(here):
    here.write("odd place/my-task.py", "def task(): return __file__")
    where = here.python("""
        import importlib.util
        spec = importlib.util.spec_from_file_location("loaded", "odd place/my-task.py")
        sys.modules["loaded"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        out(Wrapper(P(ipc_groups=None)).run(module.task))
    """)
    assert where.startswith(str(here.home / "views"))
