"""Closing the laptop loses nothing. The wire is a ProxyCommand that the tests cut."""

import os
import random
import re

import pytest

from ddpw_hpc.spec.errors import StoreError
from ddpw_hpc.store import mirror
from ddpw_hpc.store.folder import JobFolder

from ..sandbox import eventually


def traffic(laptop):
    """Bytes up, bytes down and round trips of each connection since the last call."""
    files = list(laptop.shared.glob("traffic-*"))
    rows = [list(map(int, path.read_text().split())) for path in files]
    for path in files:
        path.unlink()
    return rows


def slurm_jobs(laptop, name):
    queue = laptop.run("squeue", "-h", "-t", "all", "-n", name, host="login", cwd="/").stdout
    return len(queue.splitlines())


@pytest.mark.parametrize("transport", ["paramiko", "openssh"])
def test_a_cut_upload_goes_on_and_only_changes_travel_later(laptop, transport):
    laptop.configure(flaky={"transport": transport}).ddpw("cluster", "--target", "flaky")
    for number in range(300):
        (laptop.dir / f"part{number}.bin").write_bytes(os.urandom(20_000))
    laptop.write("job.py", "import os; print(len(os.listdir()))")
    (laptop.shared / "cut-up").write_text("4500000")
    traffic(laptop)
    name = f"upload-{transport}"
    assert laptop.ddpw("run", "--name", name, "job.py").stdout == "302\n"
    first = traffic(laptop)
    assert len(first) == 2 and sum(up for up, _, _ in first) < 9_000_000
    assert slurm_jobs(laptop, name) == 1

    laptop.write("job.py", "print('edited')")
    job = laptop.submit("job.py")
    ((up, _, _),) = traffic(laptop)
    assert up < 0.01 * 6_000_000 and laptop.ddpw("logs", "-f", job).stdout == "edited\n"


def test_logs_resume_and_the_state_is_unknown_meanwhile(laptop):
    steps = f"echo one; {laptop.hold('a')}; echo two; {laptop.hold('b')}; echo three"
    caller = laptop.configure(flaky={}).popen(
        "ddpw", "run", "--target", "flaky", "--", "sh", "-c", steps
    )
    assert caller.stdout.readline() == "one\n"
    (job,) = (path.name for path in laptop.jobs())
    laptop.release("down")
    laptop.release("a")
    eventually(lambda: laptop.has_begun("b"))
    assert laptop.json("status", job)["state"] == "unknown"
    assert "may still be running" in laptop.ddpw("cancel", job, code=1).stderr
    behind = laptop.ddpw("logs", job)
    assert behind.stdout == "one\n" and "may be behind" in behind.stderr
    (laptop.shared / "down").unlink()
    laptop.release("b")
    rest, said = caller.communicate()
    assert (rest, caller.returncode) == ("two\nthree\n", 0) and "out of reach" in said
    laptop.release("down")
    assert laptop.ddpw("logs", job).stdout == "one\ntwo\nthree\n"


@pytest.mark.parametrize("stays_down", [False, True])
def test_a_lost_answer_to_the_submission_does_not_submit_twice(laptop, stays_down):
    """sbatch itself cuts the line, so the job is queued and the caller cannot know."""
    cut = (
        f"echo 0 >{laptop.shared}/cut-down; {'' if stays_down else ': '}touch {laptop.shared}/down"
    )
    rc, shim = laptop.lab.path / "home/.bashrc", laptop.shared / "sbatch"
    shim.write_text(f'#!/bin/sh\n{cut}\nexec /usr/bin/sbatch "$@"\n')
    shim.chmod(0o755)
    rc.write_text(f"PATH={laptop.shared}:$PATH\n")
    name = f"once-{stays_down}"
    try:
        done = laptop.configure(flaky={}).ddpw("submit", "--name", name, "--", "echo", "hi")
    finally:
        rc.unlink()
    assert ("may have started" in done.stderr) == stays_down
    eventually(lambda: slurm_jobs(laptop, name))
    for leftover in ("down", "cut-down"):
        (laptop.shared / leftover).unlink(missing_ok=True)
    assert laptop.ddpw("logs", "-f", done.stdout.strip()).stdout == "hi\n"
    assert slurm_jobs(laptop, name) == 1


def test_a_broken_fetch_resumes(laptop):
    content = random.Random(1).randbytes(8_000_000)
    (laptop.shared / "source").write_bytes(content)
    copy = f"cp {laptop.shared}/source $DDPW_OUTPUT_DIR/model.pt"
    job = laptop.configure(flaky={}).submit("--", "sh", "-c", copy)
    laptop.wait(job)
    (laptop.shared / "cut-down").write_text("6000000")
    laptop.release("stay-down")
    assert "where it stopped" in laptop.ddpw("fetch", job, "got", code=1).stderr
    assert not list(laptop.root.rglob("model.pt"))
    (laptop.shared / "down").unlink()
    traffic(laptop)
    assert re.search(r"outputs: 100% of [123][.\d]* MiB", laptop.ddpw("fetch", job, "got").stderr)
    assert (laptop.dir / "got/model.pt").read_bytes() == content
    assert traffic(laptop)[0][1] < 4_000_000


def test_patterns_choose_what_travels_and_the_rest_can_come_later(laptop):
    laptop.configure(flaky={}).write(
        "make.sh",
        """
        cd $DDPW_OUTPUT_DIR; mkdir plots; touch plots/a.png plots/b.json scores.json
        head -c 3000000 /dev/urandom >model.pt
        """,
    )
    laptop.ddpw("sweep", "--name", "both", "--grid", "x=0,1", "--", "bash", "make.sh", "{x}")

    def fetched(folder, *patterns):
        laptop.ddpw("fetch", "both", folder, *patterns)
        files = (laptop.dir / folder).rglob("*.*")
        return sorted(str(path.relative_to(laptop.dir / folder)) for path in files)

    traffic(laptop)
    chosen = fetched("a", "--include", "*.json", "--include=plots/a.png", "--exclude", "trial-0/")
    assert chosen == [f"trial-1/{name}" for name in ("plots/a.png", "plots/b.json", "scores.json")]
    assert traffic(laptop)[0][1] < 1_000_000 and not list(laptop.home.rglob("model.pt"))
    assert "no file" in laptop.ddpw("fetch", "both", "--include", "*.jsno").stderr
    assert "use --exclude" in laptop.ddpw("fetch", "both", "--include", "!a", code=2).stderr
    assert len(fetched("b")) == 8


def test_one_connection_serves_many_jobs_and_one_look_covers_them(laptop):
    looks = laptop.configure(flaky={}).python("""
        from ddpw_hpc.transport.session import Session
        calls, call = [], Session.call
        Session.call = lambda self, name, *a, **k: calls.append(name) or call(self, name, *a, **k)
        if __name__ == "__main__":
            hold = {"hold": True}
            for n in range(4): remote(abs, platform=P(slurm_additional_parameters=hold)).submit(n)
            del calls[:]
            from ddpw_hpc.cli.jobs import ls
            ls(50)
            out(calls)
    """)
    assert looks == ["look"] and laptop.last.stdout.count("pending") == 4
    assert len(traffic(laptop)) == 1


@pytest.mark.parametrize(
    "name",
    ["../x", "/etc/x", "output/../../x", "output/link/x", "job.json", "places.json/x/", "a/b"],
)
def test_a_mirror_writes_nothing_outside_itself(tmp_path, name):
    job = JobFolder(tmp_path / "jobs/a1")
    (job.path / "output").mkdir(parents=True)
    (job.path / "output/link").symlink_to(tmp_path)
    before = set(tmp_path.iterdir())
    with pytest.raises(StoreError, match="refused"):
        mirror.write(job, {"name": name, "size": 1, "time": 0, "at": 0}, b"x")
    assert set(tmp_path.iterdir()) == before and job.names() == ["output"]
