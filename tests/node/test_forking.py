"""Importing once and forking must never change a result."""

import json

import pytest

# Records each process that imports it, and does whatever $AT_IMPORT says.
LIBRARY = """
import os
with open(os.environ["IMPORTS"], "a") as file: print(os.environ.get("RANK", "agent"), file=file)
exec(os.environ.get("AT_IMPORT", ""))
"""


@pytest.fixture
def importers(here):
    """Installs the library `probe`, and returns a function that says who imported it."""
    here.write("../site-packages/probe.py", LIBRARY)
    here.env |= {
        "PYTHONPATH": str(here.root / "site-packages"),
        "IMPORTS": str(here.root / "imports"),
    }
    return lambda: sorted((here.root / "imports").read_text().split())


def run_ranks(here, source, *flags, procs=2):
    here.write("task.py", source)
    job = here.submit("--procs", procs, *flags, "task.py")
    here.ddpw("wait", job)
    return list(here.json("logs", job).values())


def test_libraries_are_imported_once_and_the_project_on_each_rank(here, importers):
    here.write("own.py", "import os; print(os.environ['RANK'])")
    assert run_ranks(here, "import probe, own", "--set", "preload=probe") == ["0\n", "1\n"]
    assert importers() == ["agent"]


@pytest.mark.torch
def test_torch_is_preloaded_only_for_code_that_uses_it(here):
    here.write("model.py", "import torch")
    assert here.python("""
        def plain(): return "torch" in sys.modules
        def heavy():
            loaded = "torch" in sys.modules
            import model
            return loaded
        if __name__ == "__main__":
            out([Wrapper(P(ipc_groups=None)).run(task) for task in (plain, heavy)])
    """) == [False, True]


def test_preload_refuses_the_projects_modules_and_reports_a_missing_library(here):
    here.write("own.py")
    assert "project's own code" in here.ddpw("run", "--set", "preload=own", "own.py", code=2).stderr
    assert "cannot import" in here.ddpw("run", "--set", "preload=absent", "own.py", code=1).stderr


@pytest.mark.parametrize(
    "setting",
    [
        "os.environ['OMP_NUM_THREADS'] = '3'",
        "os.environ.setdefault('TORCH_HOME', 'x')",
        "os.environ.update({'TMPDIR': '.'})",
        "os.environ.update(MKL_NUM_THREADS='1')",
        "for name in ('OPENBLAS', 'MKL'): os.environ[name + '_NUM_THREADS'] = '1'",
        "import sibling",
    ],
)
def test_settings_above_the_imports_get_fresh_interpreters(here, importers, setting):
    here.write("sibling.py", "from os import environ\nenviron['OPENBLAS_NUM_THREADS'] = '1'")
    run_ranks(here, f"import os\n{setting}\nimport probe", "--set", "preload=probe")
    assert importers() == ["0", "1"]


@pytest.mark.torch
def test_an_early_setting_reaches_torch(here):
    source = (
        "import os\nos.environ['OMP_NUM_THREADS'] = '2'\nimport "
        "torch\nprint(torch.get_num_threads())"
    )
    expected = here.run("python", "-c", source).stdout
    assert run_ranks(here, source, "--cpus", "1", procs=1) == [expected]


def test_other_settings_keep_the_fork(here, importers):
    run_ranks(
        here,
        "import os\nos.environ['CUDA_VISIBLE_DEVICES'] = ''\nimport probe",
        "--set",
        "preload=probe",
    )
    assert importers() == ["agent"]


@pytest.mark.slow
def test_spawn_method_spawn_gets_fresh_interpreters(here, importers):
    run_ranks(here, "import probe", "--set", "preload=probe", "--set", "spawn_method=spawn")
    assert importers() == ["0", "1"]


@pytest.mark.parametrize(
    "at_import",
    [
        (
            "import threading, time; threading.Thread(target=time.sleep, args=[99], "
            "daemon=True).start()"
        ),
        "import torch; torch.set_num_threads(2); torch.ones(2**22).exp()",
        # A stand-in for CUDA: the flag that torch sets when it starts it.
        "import torch; torch.cuda._initialized = 'RANK' not in os.environ",
    ],
    ids=["thread", "parallel operation", "cuda"],
)
@pytest.mark.torch
def test_an_unsafe_preload_gets_fresh_interpreters(here, importers, at_import):
    here.env["AT_IMPORT"] = at_import
    run_ranks(here, "import probe", "--set", "preload=probe", procs=1)
    assert importers() == ["0", "agent"]


def test_openblas_threads_do_not_prevent_the_fork(here, importers):
    here.env["AT_IMPORT"] = "import numpy; numpy.ones((600, 600)) @ numpy.ones((600, 600))"
    source = "import probe, numpy\nprint((numpy.ones((600, 600)) @ numpy.ones((600, 600)))[0, 0])"
    assert run_ranks(here, source, "--cpus", "4", "--set", "preload=probe") == ["600.0\n"] * 2
    assert importers() == ["agent"]


@pytest.mark.torch
def test_ranks_draw_their_own_numbers_unless_seeded(here):
    source = """
        import json, random, numpy, torch
        print(json.dumps([random.random(), numpy.random.rand(), torch.rand(1).item()]))
    """
    first, second = map(json.loads, run_ranks(here, source, "--set", "preload=numpy.random"))
    assert all(a != b for a, b in zip(first, second, strict=True))
    forked = run_ranks(here, source, "--set", "seed=7")
    fresh = run_ranks(here, source, "--set", "seed=7", "--set", "spawn_method=spawn", procs=1)
    assert forked == fresh * 2


def test_wrapper_seeds_after_the_import(here):
    draws, expected = here.python("""
        import random
        AT_IMPORT = random.random()
        def task(): return [eval("AT_IMPORT"), random.random()]
        if __name__ == "__main__":
            out(Wrapper(P(ipc_groups=None, n_procs_per_node=2)).start(task).results())
            out(random.Random(1889).random())
    """)
    assert draws[0][0] != draws[1][0]
    assert draws[0][1] == draws[1][1] == expected


def test_a_rank_ends_like_a_normal_interpreter(anywhere):
    anywhere.write(
        "task.py",
        """
        import atexit, ctypes, gzip, multiprocessing, os, subprocess, tempfile, threading, time
        def note(what): print(what)
        class Last:
            def __del__(self): note("finaliser")
        text, packed, last = open("text", "w"), gzip.open("packed.gz", "wt"), Last()
        text.write("flushed"); packed.write("closed")
        os.hidden = open("hidden", "w"); os.hidden.write("flushed")
        scratch = tempfile.NamedTemporaryFile(dir=".", prefix="scratch")
        atexit.register(note, "atexit")
        with multiprocessing.Pool(2) as pool: note(pool.map(abs, [-1, -2]))
        sleeper = multiprocessing.Process(target=time.sleep, args=[99])
        sleeper.start(); sleeper.terminate(); sleeper.join(); note(sleeper.exitcode)
        note(subprocess.run(["sh", "-c", "exit 3"]).returncode)
        threading.Thread(target=lambda: (time.sleep(0.3), note("thread"))).start()
        libc = ctypes.CDLL(None); libc.fopen.restype = ctypes.c_void_p
        libc.fputs(b"flushed", ctypes.c_void_p(libc.fopen(b"native", b"w")))
        """,
    )
    lines = anywhere.ddpw("run", "task.py").stdout.splitlines()
    assert lines == ["[1, 2]", "-15", "3", "thread", "atexit", "finaliser"]
    assert [(anywhere.dir / name).read_text() for name in ("text", "hidden", "native")] == [
        "flushed"
    ] * 3
    assert anywhere.run("zcat", "packed.gz").stdout == "closed"
    assert not list(anywhere.dir.glob("scratch*"))


def test_a_project_module_wins_over_a_loaded_one_of_the_same_name(here):
    here.write("selectors.py", "OURS = True")
    assert run_ranks(here, "import selectors\nprint(selectors.OURS)", procs=1) == ["True\n"]


def test_cpus_are_divided_among_ranks(anywhere):
    show = ["--procs", "2", "--cpus", "6", "--", "sh", "-c", "echo $OMP_NUM_THREADS"]
    assert anywhere.ddpw("run", *show).stdout.count("] 3\n") == 2
    assert anywhere.ddpw("run", "--env", "OMP_NUM_THREADS=5", *show).stdout.count("] 5\n") == 2
