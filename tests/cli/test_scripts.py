"""`ddpw run` with torchrun scripts and other programs: their environment and their output."""

import json
import os
import pty
import socket

import pytest

from ..sandbox import AWKWARD, REPOSITORY

SHOW = (
    "import json, os; json.dump(dict(os.environ), open(os.environ['OUT'] + "
    "os.environ['RANK'], 'w'))"
)


@pytest.mark.torch
def test_an_unmodified_torchrun_script(anywhere):
    script = REPOSITORY / "examples" / "torchrun_script.py"
    lines = anywhere.ddpw("run", "--nodes", "2", "--procs", "2", script).stdout.splitlines()
    assert sorted(lines) == [f"[rank {r}] rank {r} of 4 has gradient 3.0" for r in range(4)]


@pytest.mark.slow
def test_the_environment_has_all_that_torchrun_sets(here):
    here.write("show.py", SHOW)
    here.run("torchrun", "--standalone", "--nproc-per-node=2", "show.py", env={"OUT": "theirs"})
    here.ddpw("run", "--procs", "2", "show.py", env={"OUT": "ours"})
    theirs, ours = (json.loads((here.dir / name).read_text()) for name in ("theirs1", "ours1"))
    assert theirs.keys() - ours.keys() <= {"TORCHELASTIC_SIGNALS_TO_HANDLE"}
    counted = [name for name in theirs if "RANK" in name or "SIZE" in name]
    assert {name: ours[name] for name in counted} == {name: theirs[name] for name in counted}
    assert [ours[f"DDPW_{n}"] for n in ("ATTEMPT", "ACCELERATOR", "COMM_BACKEND")] == [
        "0",
        "cpu",
        "gloo",
    ]
    assert ours["DDPW_JOB_ID"] == here.jobs()[0].name


@pytest.mark.torch
def test_rank_0_may_leave_before_the_others_have_joined(here):
    here.write(
        "early.py",
        """
        import os, time, torch.distributed as dist
        if os.environ["RANK"] == "1": time.sleep(1)
        store, rank, _ = next(dist.rendezvous("env://"))
        store.set("note", "left") if rank == 0 else (time.sleep(1), print(store.get("note")))
        """,
    )
    assert here.ddpw("run", "--procs", "2", "early.py").stdout == "[rank 1] b'left'\n"


@pytest.mark.torch
def test_a_script_that_picks_its_own_port(here):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    source = f"import os, torch.distributed as d\nos.environ['MASTER_PORT'] = '{port}'\n"
    here.write("own.py", source + "d.init_process_group('gloo'); d.barrier(); print('met')")
    assert here.ddpw("run", "--procs", "2", "own.py").stdout.count("met") == 2


def test_jobs_side_by_side_get_their_own_ports(here):
    hold = "echo $MASTER_PORT; until [ -e go ]; do sleep 0.1; done"
    jobs = [here.submit("--", "sh", "-c", hold) for _ in range(3)]
    here.write("go")
    assert len({here.ddpw("logs", "-f", job).stdout for job in jobs}) == 3


def test_a_port_in_use_is_named(here):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        said = here.ddpw("run", "--set", f"master_port={port}", "--", "true", code=1).stderr
    assert f"master_port {port} cannot be used" in said


def test_any_program_gets_its_arguments_and_gives_its_exit_code(anywhere):
    anywhere.write(
        "render.sh", '#!/bin/sh\nprintf "%s|" "$@"; yes | head -n 1; exit 7', executable=True
    )
    done = anywhere.ddpw("run", "--", "./render.sh", AWKWARD, "", "--nodes", "--", code=7)
    assert done.stdout == f"{AWKWARD}||--nodes|--|y\n"
    assert "exited with code 7" in done.stderr


def test_flags_after_the_script_are_the_scripts(here):
    here.write("show.py", "import sys; print(sys.argv, __name__)")
    assert (
        here.ddpw("run", "show.py", "--procs", "2", "-m").stdout
        == "['show.py', '--procs', '2', '-m'] __main__\n"
    )
    assert here.ddpw("run", "-m", "show", "--help").stdout.endswith("'--help'] __main__\n")


def test_progress_bars_and_stray_bytes_stay_readable(here):
    here.write(
        "noisy.py",
        """
        import os, tqdm
        for _ in tqdm.trange(50, mininterval=0, miniters=1): pass
        os.write(1, b"caf\\xc3"); os.write(1, b"\\xa9 \\xff\\r\\n"); print("no newline", end="")
        """,
    )
    lines = here.ddpw("run", "--procs", "2", "noisy.py").stdout.splitlines()
    bar, *rest = [line.removeprefix("[rank 1] ") for line in lines if line.startswith("[rank 1] ")]
    assert bar.startswith("100%") and "50/50" in bar
    assert rest == ["café \ufffd", "no newline"]
    assert len(lines) == 6


def test_output_is_streamed_and_a_terminal_sees_the_bar_move(here):
    main, side = pty.openpty()
    waiting = r"echo first; printf '\r10%%'; until [ -e go ]; do sleep 0.1; done; printf '\r99%%\n'"
    process = here.popen("ddpw", "run", "--", "sh", "-c", waiting, stdout=side)
    seen = b""
    for expected in (b"10%", b"99%"):
        while expected not in seen:
            seen += os.read(main, 1000)
        here.write("go")
    assert process.wait() == 0
    assert seen.startswith(b"first\r\n") and b"10%\r\x1b[K99%" in seen


@pytest.mark.parametrize(
    "setup",
    [
        ["export A=1", "B=$((A + 1)); export B"],
        ["# note\nif true; then\n export A=1\nfi\nexport \\\n B=2"],
    ],
)
def test_setup_runs_before_the_interpreter_and_env_after(anywhere, setup):
    flags = [word for line in [*setup, "export C=setup"] for word in ("--setup", line)]
    done = anywhere.ddpw("run", *flags, "--env", "C=env", "--", "sh", "-c", "echo $A $B $C")
    assert done.stdout == "1 2 env\n"


def test_a_failing_setup_line_fails_the_job_with_its_message(anywhere):
    setup = "true\nls /no/such/place\ntouch reached"
    said = anywhere.ddpw("run", "--setup", setup, "--", "touch", "reached", code=1).stderr
    assert "The setup command `ls /no/such/place` failed" in said and "cannot access" in said
    assert not (anywhere.dir / "reached").exists()


def test_a_node_needs_nothing_of_ours_installed(anywhere):
    bare = anywhere.root / "bare"
    anywhere.run("python", "-m", "venv", "--without-pip", bare)
    assert (
        anywhere.python(f"""
        def task(): return [sys.prefix, context().global_rank]
        if __name__ == "__main__":
            calls = Wrapper(P(ipc_groups=None))
            out(calls.options(interpreter="{bare}/bin/python").run(task))
            out(calls.options(setup="source {bare}/bin/activate").run(task))
    """)
        == [[str(bare), 0]] * 2
    )
