"""`ddpw serve` over real HTTP. test_browser.py has its pages."""

import re
import signal
import socket
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ddpw_hpc.dashboard import sweep_page

from ..renter import QUICK
from ..sandbox import AWKWARD, REPOSITORY, eventually
from .client import Server, network_of

PACKAGE = REPOSITORY / "ddpw_hpc/dashboard"


def test_only_its_owner_gets_in(here):
    here.shadow("browser", 'echo "$@" >seen.tmp; mv seen.tmp seen')
    server = Server(here, "--open", env={"BROWSER": "browser"})
    token, port = server.token, server.port
    routes = re.findall(r'"(GET|POST) ([\w/{}-]+)":', (PACKAGE / "routes.py").read_text())
    assert len(routes) > 20 and len(token) >= 32
    paths = [(f"/api/{path}", "{}" if method == "POST" else None) for method, path in routes]
    for path, body in [*paths, ("/", None), ("/js/main.js", None)]:
        for wrong in ("", f"/{token[:-1]}", "/%C3%A9"):
            assert server.request(wrong + path, body).status == 401
        for headers in (
            {"Host": f"rebound.invalid:{port}"},
            {"Host": f"localhost.rebound.invalid:{port}"},
            {"Origin": "null"},
            {"Origin": f"http://127.0.0.1:{port + 1}"},
        ):
            assert server.request(f"/{token}{path}", body, headers).status == 403
    tunnel = {"Host": "localhost:9", "Origin": "http://localhost:9"}
    page = server.request(f"/{token}/", headers=tunnel)
    assert page.status == 200 and "Set-Cookie" not in page.headers
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert server.request(f"/{token}").headers["Location"] == f"/{token}/"
    assert server.request(f"/{token}/../routes.py").status == 404
    assert server.request(f"/{token}/api/start", "[").status == 400
    for route in ("start", "kill-all"):
        assert server.raw(route).status in (404, 405)
    assert "confirmed" in server.post("kill-all", 400)["error"]
    listening = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    assert [x[1] for x in listening if x[3] == "0A" and x[1].endswith(f":{port:04X}")] == [
        f"0100007F:{port:04X}"
    ]

    here.appear("seen")
    (private,) = (here.home / "dashboard").iterdir()
    assert (here.dir / "seen").read_text() == f"{private.as_uri()}\n"
    assert server.link in private.read_text() and stat.S_IMODE(private.stat().st_mode) == 0o600
    assert not here.processes(token)
    assert f"ssh -N -L {port}:127.0.0.1:{port} " in server.said.read_text()
    assert "Give another" in here.ddpw("serve", "--port", port, code=2).stderr
    assert server.stop() == 0 and not private.exists()

    with open(log := here.root / "nohup.out", "w") as file:
        here.popen("ddpw", "serve", stdout=file, stderr=file)
    eventually(lambda: "kept out of this log" in log.read_text())
    assert "http://" not in log.read_text()
    here.write("../hidden/uvicorn.py", "raise ModuleNotFoundError(name='uvicorn')")
    said = here.ddpw("serve", code=2, env={"PYTHONPATH": str(here.root / "hidden")}).stderr
    assert 'pip install "ddpw-hpc[dashboard]"' in said


def test_the_pages_parse_no_text_and_load_nothing_from_elsewhere():
    files = [path for path in (PACKAGE / "static").rglob("*") if path.is_file()]
    assert files
    for path in files:
        text = path.read_text().replace("http://www.w3.org/2000/svg", "")
        assert not re.search(r"(inner|outer|Adjacent)HTML|\beval\(|https?://\w", text), path


FILES = """
    import math, os, sys
    from ddpw_hpc import context
    out = context().output_dir
    (out / "deep").mkdir(parents=True)
    (out / "deep/page.html").write_text("<script>alert(1)</script>")
    open(os.fsencode(out) + b"/odd \\xff%20&#.txt", "w").write("odd")
    os.symlink("deep/page.html", out / "last")
    os.symlink(sys.argv[1], out / "secret")
    os.symlink(os.path.dirname(sys.argv[1]), out / "away")
    os.mkfifo(out / "pipe")
    for step in range(3000):
        context().log(step=step, loss={1234: 99, 2000: math.nan}.get(step, 1))
    print("\\x1b[31mred\\x1b[0m", sys.argv[2])
    print("10%\\r100%")
    for n in range(20000):
        print("line", n)
"""


@pytest.mark.slow
def test_a_jobs_logs_files_and_charts(here):
    server, secret = Server(here), here.write("../secret.txt", "not the job's")
    here.write("files.py", FILES)
    for command, complaint in (
        ("", "Say what"),
        ("a 'b", "quotation"),
        ("no.py", "no script"),
        ("python no.py", "no script"),
    ):
        assert complaint in server.post("plan", 400, command=command)["error"]
    assert "n_nodes" in server.post("plan", 400, command="true", nodes="many")["error"]
    assert "machine has 0" in server.post("plan", 400, command="true", gpus="9")["error"]
    quoted = AWKWARD.replace("'", "'\\''")
    form = {"command": f"files.py {secret} '{quoted}'", "name": "<b>files</b>", "env": "A=1\nB=2"}
    plan = server.post("plan", **form)
    assert plan["rows"][0]["fits"] and not plan["script"] and not here.jobs()
    job = server.act("start", **form)["job"]
    seen, route = server.until(job, "completed"), f"jobs/{job}"
    assert seen["platform"]["env"] == {"A": "1", "B": "2"} and seen["cwd"] == str(here.dir)
    assert "Asked for" in seen["explanation"] and "at step" not in seen["explanation"]
    for missing in ("jobs/nothing", "jobs/..", f"{route}/trials"):
        assert server.raw(missing).status == 404
    assert "no attempt 3" in server.get(f"{route}/log", 404, attempt=3)["error"]
    assert "whole number" in server.get(f"{route}/log", 400, after=-1)["error"]

    ((name, points),) = server.get(f"{route}/charts")["metrics"]
    assert name == "loss" and len(points) < 700 and points[-1] == [2999, 1]
    assert [1234, 99] in points and [2000, "nan"] in points

    parts = [server.get(f"{route}/log")]
    while parts[0]["start"]:
        parts.insert(0, server.get(f"{route}/log", before=parts[0]["start"]))
    lines = [line for part in parts for line in part["lines"]]
    assert len(parts) > 2
    assert lines == [f"red {AWKWARD}", "100%", *(f"line {n}" for n in range(20000))]
    assert server.get(f"{route}/log", after=parts[1]["start"])["lines"][0] == parts[1]["lines"][0]
    for wanted, count in {"Red a B": 1, "31m": 0, "10%": 0}.items():
        assert len(server.get(f"{route}/log/search", q=wanted)["matches"]) == count, wanted
    first = server.get(f"{route}/log/search", q="LINE 199")
    assert [line for _, line in first["matches"]] == [x for x in lines if "line 199" in x]
    first = server.get(f"{route}/log/search", q="line")
    more = server.get(f"{route}/log/search", q="line", after=first["resume"])
    assert [line for _, line in first["matches"] + more["matches"]] == lines[2:402]

    rows = {row["name"]: row for row in server.get(f"{route}/files")[0]["rows"]}
    assert set(rows) == {"deep/page.html", "last", "odd \udcff%20&#.txt"}
    for name, row in rows.items():
        got = server.raw(f"{route}/files/download", kind="outputs", key=row["key"])
        assert got.body == (b"odd" if "odd" in name else b"<script>alert(1)</script>")
        assert got.headers["Content-Type"] == "application/octet-stream"
        assert got.headers["Content-Disposition"].startswith("attachment;")
    for key in ("secret", "away/secret.txt", secret, "../../../job.json", "pipe", "deep", "%00"):
        server.get(f"{route}/files/download", 404, kind="outputs", key=key)

    # One line of 2 GB, of which the disk holds only the end.
    (log,) = here.home.glob("jobs/*/launch-0/attempt-0/rank-0.log")
    with open(log, "r+b") as file:
        file.seek((2 << 30) - 3)
        file.write(b"a needle")
    assert server.get(f"{route}/log")["unfinished"].endswith("a needle")
    share = server.get(f"{route}/log/search", q="needle", after=1 << 30)
    assert share["matches"] == [] and share["resume"] > 1 << 30
    share = server.get(f"{route}/log/search", q="needle", after=(2 << 30) - (1 << 20))
    assert share["matches"][0][1].endswith("a needle") and share["resume"] is None
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())
    assert int(peak[1]) < 100_000
    log.unlink()
    log.symlink_to(secret)
    assert server.get(f"{route}/log")["size"] == 0
    server.get(f"{route}/log/download", 404)
    assert server.stop(signal.SIGTERM) == 143


def test_the_plot_of_a_large_sweep_keeps_the_best_the_worst_and_a_diverged_trial(monkeypatch):
    monkeypatch.setattr(sweep_page, "_MOST_POINTS", 4)
    losses = [5, 0.1, "nan", 9, *[5] * 30]
    rows = [{"trial": trial, "loss": loss} for trial, loss in enumerate(losses)]
    kept = [row["loss"] for row in sweep_page._sample(rows, "loss")]
    assert {0.1, "nan", 9} <= set(kept) and len(kept) < 10


def test_a_sweep_whose_results_cannot_all_be_loaded(here):
    sweep = here.python("""
        class Mine:
            def __init__(self, call): self.call = call
            def __reduce__(self): return self.call
        @remote(P())
        def f(n, kind):
            print("trial", n)
            if n == 4: raise ValueError("four")
            return [{"loss": 10}, Mine((os._exit, (7,))), Mine((int, ("x",))), {"loss": 9}][n]
        if __name__ == "__main__":
            sweep = f.submit_map([(n, "ab"[n % 2]) for n in range(5)], parallelism=1)
            sweep.wait(); out(sweep.id)
    """)
    server, route = Server(here), f"jobs/{sweep}"
    table = eventually(
        lambda: not (t := server.get(f"{route}/trials", sort="loss"))["unread"] and t
    )
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["rows"]]
    assert [(row["trial"], row["loss"]) for row in rows[:3]] == [(3, 9), (0, 10), (1, None)]
    for row, problem in zip(rows[2:], ("exit code 7", "cannot be loaded", "four"), strict=True):
        assert problem in row["error"]
    assert table["plot"]["points"] == [[0, 10, 0, "a"], [3, 9, 3, "b"]]
    assert "ValueError: four" in server.get(route, trial=4)["explanation"]
    assert server.get(f"{route}/log", trial=3)["lines"] == ["trial 3"]
    server.get(route, 404, trial=5)

    (here.home / "jobs/damaged/launch-0").mkdir(parents=True)
    (here.home / "jobs/damaged/job.json").write_text("{")
    assert [row["name"] for row in server.get("jobs")["rows"]] == ["(unreadable)", "f"]
    for query, count in (
        ({"kind": "sweep", "state": "failed", "target": "local", "q": "F"}, 1),
        ({"kind": "job"}, 0),
        ({"state": "active"}, 0),
        ({"target": "slurm"}, 0),
        ({"offset": 1}, 1),
    ):
        assert len(server.get("jobs", **query)["rows"]) == count
    server.stop()


@pytest.mark.slow
def test_boxes_are_given_back_when_the_server_ends_while_running_or_ordering(renter):
    cloud = renter.join("runpod")
    server = Server(renter)
    form = {"command": f"sh -c '{renter.hold[-1]}'", "target": "runpod", "gpus": "1", "set": QUICK}
    assert "plan again" in server.outcome(server.post("start", **form))["message"]
    job = server.act("start", may_rent=True, **form)["job"]
    renter.appear("begun")
    use = eventually(lambda: server.get(f"jobs/{job}/charts")["use"])
    assert set(use) == {"cpu", "memory", "gpu", "gpu_memory"}
    server.stop(signal.SIGTERM)
    assert renter.kept() == ["kept\n"]
    cloud.fault("create", "hang")
    server = Server(renter)
    server.post("start", may_rent=True, **form)
    eventually(cloud.running)
    assert server.get("cost")["running"] == 1
    server.stop(signal.SIGINT)
    renter.assert_clean(2)


def test_many_tabs_ask_slurm_once_and_the_tunnel_works(cluster):
    cluster.write("ddpw.toml", "[targets.slurm]\npoll_interval = 3\n")
    job = cluster.submit("--set", "slurm_additional_parameters.hold=true", "--", "true")
    for program in ("squeue", "sinfo"):
        cluster.shadow(program, f'echo >>{cluster.root}/{program}; exec /usr/bin/{program} "$@"')
    with network_of(cluster.lab, "login"):
        server, start = Server(cluster), time.monotonic()
        eventually(lambda: "held" in server.get(f"jobs/{job}")["message"].lower())
        asks = [("jobs", {"q": job[:n]}) for n in range(10)] + [("targets", {}), ("cost", {})] * 10
        with ThreadPoolExecutor(10) as tabs:
            assert all(tabs.map(lambda ask: server.get(ask[0], **ask[1]), asks))
    spent = time.monotonic() - start
    assert len((cluster.root / "squeue").read_text()) <= 1 + spent / 3
    assert len((cluster.root / "sinfo").read_text()) <= 1 + spent / 15

    line = re.search(r"ssh -N -L \d+(:.*)", server.said.read_text())[1]
    cluster.popen("ssh", "-N", "-L", *f"8000{line}".split(), host="laptop")
    with network_of(cluster.lab, "laptop"):
        eventually(lambda: _listens(8000))
        server.port = 8000
        origin = {"Origin": "http://127.0.0.1:8000"}
        assert server.request(f"/{server.token}/api/jobs/{job}/cancel", "", origin).status == 200
        server.until(job, "cancelled")


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_from_a_laptop_files_are_fetched_and_nothing_prompts(laptop):
    laptop.configure(cluster={})
    on_terminal = ("python", "-c", "import pty, sys; pty.spawn(sys.argv[1:])")
    with network_of(laptop.lab, "laptop"):
        server = Server(laptop, "--no-open", under=on_terminal)
        command = """sh -c 'echo far; echo weights >"$DDPW_OUTPUT_DIR/model"'"""
        form = {"command": command, "target": "cluster", "gpus": "2", "device": "cpu"}
        assert "#SBATCH --gpus-per-node=2" in server.post("plan", **form)["script"]
        job = server.act("start", **form)["job"]
        server.until(job, "completed")
        eventually(lambda: "far" in server.get(f"jobs/{job}/log")["lines"])
        assert server.get(f"jobs/{job}/files")[0]["rows"] == []
        server.act(f"jobs/{job}/files/fetch", kind="outputs")
        got = server.raw(f"jobs/{job}/files/download", kind="outputs", key="model")
        assert got.body == b"weights\n"
        (hours,) = eventually(lambda: server.get("cost")["slurm"])
        assert (hours["target"], hours["jobs"]) == ("cluster", 1)
        assert hours["week"] == pytest.approx(2 * server.get(f"jobs/{job}")["seconds"] / 3600)

        laptop.configure(stranger={"host": "10.77.0.13"})  # n3, by a name whose key is unknown.
        targets = {one["name"]: one for one in server.get("targets")}
        assert "key" in targets["stranger"]["error"]
        assert {gpus["name"] for gpus in targets["cluster"]["stock"]} == {"a100", "v100", "CPUs"}
