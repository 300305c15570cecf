"""`ddpw shell`, `forward` and `debug`, and opening a cluster's jobs from a laptop."""

import json
import os
import select
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from ..laptop import BARE_PYTHON
from ..sandbox import AWKWARD, eventually

pytestmark = pytest.mark.slow

SERVER = """
import os, socket, threading
listener = socket.create_server(("127.0.0.1", 0))
print("port", listener.getsockname()[1], flush=True)
def echo(connection):
    with connection:
        connection.sendall(b"".join(iter(lambda: connection.recv(65536), b""))[::-1])
while True: threading.Thread(target=echo, args=[listener.accept()[0]]).start()
"""
CLIENT = """
import os, socket, sys
connections = [socket.create_connection(("127.0.0.1", int(sys.argv[1]))) for _ in range(3)]
for connection in reversed(connections):
    connection.sendall(data := os.urandom(300_000))
    connection.shutdown(socket.SHUT_WR)
    assert b"".join(iter(lambda: connection.recv(65536), b"")) == data[::-1]
"""
PAUSING = """
import os
def main():
    value = 10 * int(os.environ["RANK"])
    if value:
        breakpoint()
    print("ends with", value)
main()
"""


@pytest.fixture(
    params=["here", *(pytest.param(n, marks=pytest.mark.cluster) for n in ("cluster", "laptop"))]
)
def box(request):
    found = request.getfixturevalue(request.param)
    return found.configure(cluster={}) if request.param == "laptop" else found


def logged(box, job, text):
    return eventually(lambda: text in (log := box.ddpw("logs", job).stdout) and log)


@contextmanager
def terminal(box, *command):
    """Start a command in a terminal. Yield it, and a function that types and awaits an answer."""
    own, its = os.openpty()
    process = box.popen("setsid", "--ctty", "--wait", *command, stdin=its, stdout=its, stderr=its)
    os.close(its)

    def exchange(typed, expected):
        os.write(own, typed.encode())
        shown = b""
        while expected.encode() not in shown:
            assert select.select([own], [], [], 120)[0], shown
            shown += os.read(own, 4096)

    with closing(open(own, "rb")):
        yield process, exchange


def test_a_shell_has_the_jobs_node_folder_and_environment(box):
    box.write("wait.py", "import os, time; print('in', os.getcwd(), flush=True); time.sleep(600)")
    flags = ["--nodes", "2", "--setup", "export MADE=by-setup", "--env", f"A={AWKWARD}"]
    job = box.submit(*flags, "wait.py")
    folder = logged(box, job, "1] in ").split()[-1]
    ask = 'hostname; pwd; printf "%s\\n" "$MADE $A ${RANK-none}"; cat; echo oops >&2; exit 3'
    done = box.ddpw("shell", job, "--node", "1", "--", "sh", "-c", ask, input="typed", code=3)
    nodes = box.json("status", job)["nodes"]
    assert done.stdout == f"{nodes[-1]}\n{folder}\nby-setup {AWKWARD} none\ntyped"
    assert (
        done.stderr == "oops\n" and f"Nodes: {', '.join(nodes)}." in box.ddpw("status", job).stdout
    )
    assert "Cannot run './no'" in box.ddpw("shell", job, "--", "./no", code=127).stderr
    assert "nodes 0 to 1, not 2" in box.ddpw("shell", job, "--node", "2", code=2).stderr
    with terminal(box, "ddpw", "shell", job) as (process, exchange):
        exchange("test -t 0 && echo $((6 * 7))-$MADE; sleep 654\n", "42-by-setup")
        eventually(lambda: os.popen("pgrep -fx 'sleep 654'").read())
        exchange("\x03", "^C")
        exchange("exit 5\n", "exit")
        assert process.wait(60) == 5
    assert box.json("status", job)["state"] == "running"
    box.ddpw("cancel", job)
    assert "is cancelled" in box.ddpw("shell", job, code=2).stderr


def test_a_forwarded_port_carries_several_connections_until_the_job_ends(box):
    box.write("server.py", SERVER)
    box.write("client.py", CLIENT)
    job = box.submit("server.py")
    port = logged(box, job, "port ").split()[-1]
    forwarder = box.popen("ddpw", "forward", job, port)
    box.run("python", "client.py", forwarder.stdout.readline().rpartition(":")[2].strip())
    box.ddpw("cancel", job)
    assert "has hung up" in forwarder.communicate(timeout=60)[1]


def test_another_user_gets_neither_through_a_forwarded_port_nor_through_the_door(cluster):
    cluster.write("server.py", SERVER)
    cluster.write("client.py", CLIENT)
    job = cluster.submit("server.py")
    forwarder = cluster.popen("ddpw", "forward", job, logged(cluster, job, "port ").split()[-1])
    port = forwarder.stdout.readline().rpartition(":")[2].strip()
    as_other = ["setpriv", "--reuid=65534", BARE_PYTHON, "-c"]
    cluster.admin(*as_other, CLIENT, port, code=1)
    cluster.run("python", "client.py", port)
    (arrival,) = map(json.loads, map(Path.read_text, cluster.home.glob("jobs/*/*/*/node-0.json")))
    knock = f"""if True:
        import base64, contextlib, socket
        door = socket.socket(socket.AF_UNIX); door.connect("\\0{arrival["door"]}")
        with contextlib.suppress(OSError):
            door.sendall(b"ask 0 " + base64.b64encode(b'{{"to": 1}}') + b"\\n")
            print(door.recv(5).decode(), end="")
    """
    assert cluster.run(BARE_PYTHON, "-c", knock, host=arrival["host"]).stdout == "ready"
    assert cluster.admin(*as_other, knock, host=arrival["host"]).stdout == ""
    cluster.ddpw("cancel", job)
    assert "does not come from your own user" in forwarder.communicate(timeout=60)[1]


def test_a_breakpoint_pauses_its_rank_until_a_debugger_lets_it_continue(box):
    box.write("train.py", PAUSING)
    job = box.submit("--nodes", "2", "--set", "hang_timeout=5", "train.py")
    logged(box, job, f"Attach with `ddpw debug {job} --rank 1` within 10 min")
    assert "Rank 1 is paused at train.py:" in box.ddpw("status", job).stdout
    assert "Rank 0 of job" in box.ddpw("debug", job, "--rank", "0", code=2).stderr
    assert "(Pdb) 11\n" in box.ddpw("debug", job, input="p value + 1\n").stdout
    eventually(lambda: "Rank 1 is paused" in box.ddpw("status", job).stdout)
    assert "train.py" in box.ddpw("debug", job, input="where\nvalue = 77\nc\n").stdout
    assert box.wait(job)["state"] == "completed"
    assert "ends with 77" in box.ddpw("logs", job).stdout


@pytest.mark.parametrize(
    "words", [["train.py"], ["--", "python", "train.py"]], ids=["script", "command"]
)
def test_run_in_a_terminal_attaches_by_itself_and_also_at_an_exception(here, words):
    here.write("train.py", PAUSING + "if os.environ['RANK'] == '1': (lambda hidden: 1 / 0)(123)")
    with terminal(here, "ddpw", "run", "--pdb", "--procs", "2", *words) as (process, exchange):
        exchange("", "(Pdb)")
        exchange("p value * 9\n", "90")
        exchange("c\n", "<lambda>()")
        exchange("p hidden * 2\n", "246")
        exchange("c\n", "failed")
        assert process.wait(60) == 1
    assert "ZeroDivisionError" in here.ddpw("status", here.jobs()[0].name).stdout


def test_a_breakpoint_that_nobody_attaches_to_fails_the_job(here):
    here.write("train.py", "import pdb\ntry:\n  pdb.set_trace()\n  x = 1\nexcept Exception: pass")
    said = here.ddpw("run", "--set", "debug_timeout=1", "train.py", code=1).stderr
    assert "No debugger attached within 1 s to rank 0, which was paused at train.py:" in said
    here.write("train.py", "breakpoint(); print('on')")
    assert here.ddpw("run", "--env", "PYTHONBREAKPOINT=0", "train.py").stdout == "on\n"


def test_a_trial_can_be_debugged(here):
    here.script("def fit(x):\n    if x == 2: breakpoint()\n    return x")
    job = here.ddpw("sweep", "--detach", "--grid", "x=1,2", "main.py:fit").stdout.strip()
    eventually(lambda: "Rank 0 of trial 1 is paused" in here.ddpw("status", job).stdout)
    assert "--trial" in here.ddpw("debug", job, code=2).stderr
    here.ddpw("debug", job, "--trial", "1", input="!x = 5\nc\n")
    assert [row["result"] for row in here.json("result", job)] == [1, 5]


def test_a_laptop_opens_the_jobs_that_were_submitted_on_the_login_node(laptop):
    laptop.configure(cluster={})
    there = {"host": "login", "cwd": laptop.shared, "env": {"DDPW_HOME": str(laptop.far_home)}}
    (laptop.shared / "fit.py").write_text("def fit(x): return 2 * x")
    start = ["--target", "slurm", "--name", "there"]
    laptop.run("ddpw", "sweep", *start[:2], "--grid", "x=1,2", "fit.py:fit", **there)
    laptop.run("ddpw", "allocate", *start, **there)
    work = ["--", "sh", "-c", f"echo hello; {laptop.hold('gate')}"]
    job = laptop.run("ddpw", "submit", "--allocation", "there", *work, **there).stdout.strip()
    assert laptop.json("ls") == []
    rows = laptop.json("ls", "--target", "cluster", "-n", "3")
    assert [row["name"] for row in rows] == ["sh", "there", "fit"]
    logged(laptop, job, "hello")
    assert laptop.ddpw("shell", job, "--", "pwd").stdout == f"{laptop.shared}\n"
    assert [(r["parameters"], r["result"]) for r in laptop.json("result", "fit")] == [
        ({"x": 1}, 2),
        ({"x": 2}, 4),
    ]
    laptop.ddpw("cancel", job)
    assert laptop.run("ddpw", "run", "--allocation", "there", "--", "echo", "hi").stdout == "hi\n"
    laptop.run("ddpw", "release", "there")
