"""Job folders: full disks, damaged records, newer formats, and cleaning up."""

import json
import subprocess

import pytest

FILL = "cd $DDPW_HOME; cat /dev/zero >big; sync -f .; i=0; while echo x >$i; do i=$((i+1)); done"


@pytest.fixture
def small_disk(cluster):
    """The job store on a 16 MB file system that the lab's hosts share."""
    image = cluster.root / "disk.img"
    cluster.home.mkdir()
    hosts = ["login", "n1", "n2", "n3"]
    subprocess.run(
        ["mkfs.ext4", "-q", "-m0", "-O", "^has_journal", "-N", "4000", image, "16M"], check=True
    )
    device = subprocess.check_output(["losetup", "--find", "--show", image], text=True).strip()
    for host in hosts:
        cluster.admin("mount", device, cluster.home, host=host)
    cluster.admin("chown", cluster.lab.user, cluster.home)
    yield cluster
    for host in hosts:
        cluster.admin("umount", "--lazy", cluster.home, host=host)
    subprocess.run(["losetup", "--detach", device], check=True)


@pytest.mark.cluster
@pytest.mark.parametrize("target", ["slurm", "local"])
def test_a_full_disk_is_named_wherever_it_strikes(small_disk, target):
    box = small_disk
    box.target = box.env["TARGET"] = target
    error = box.python(
        "failure(lambda: Wrapper(P(ipc_groups=None)).run(lambda: bytes(20_000_000)))"
    )
    assert "the disk is full" in error["text"]
    assert "the disk is full" in box.ddpw("run", "--", "sh", "-c", f"{FILL}; true", code=1).stderr
    assert "the disk is full" in box.ddpw("submit", "--", "true", code=1).stderr
    assert [row["state"] for row in box.json("ls")] == ["failed", "failed"]


@pytest.mark.slow
def test_a_damaged_record_affects_only_its_own_job(here):
    jobs = [here.submit("--name", f"job{n}", "--", "true") for n in range(5)]
    here.ddpw("wait", *jobs)
    folders = [here.home / "jobs" / job for job in jobs]
    (folders[0] / "job.json").write_text('{"format": 1, "id": "trunc')
    (folders[1] / "launch-0/end.json").write_text('{"format": 1, "reason": ["x"]}')
    (folders[2] / "job.json").write_bytes(b"\0" * 100)
    newer = json.loads((folders[3] / "job.json").read_text()) | {"format": 2}
    (folders[3] / "job.json").write_text(json.dumps(newer))
    states = {row["id"]: row["state"] for row in here.json("ls")}
    assert [states[job] for job in jobs] == ["unknown"] * 4 + ["completed"]
    assert here.json("status", "job4")["id"] == jobs[4]
    for job, words in zip(jobs, ["is damaged"] * 3 + ["from a newer release"], strict=False):
        assert words in here.ddpw("status", job, code=1).stderr
    here.ddpw("clean", "--older-than", "0", "--yes")
    assert here.jobs() == sorted(folders[:4])


@pytest.mark.slow
def test_clean_shows_first_and_spares_what_is_alive_or_recent(anywhere):
    anywhere.write("old.py")
    old = anywhere.submit("old.py")
    anywhere.wait(old)
    anywhere.script("until('go')\nimport late\nprint('fine')")
    anywhere.write("late.py")
    live = anywhere.submit("main.py")
    anywhere.ddpw("clean", "--yes")
    shown = anywhere.ddpw("clean", "--older-than", "0")
    assert (
        old in shown.stdout and live not in shown.stdout and "nothing was removed" in shown.stderr
    )
    assert len(anywhere.jobs()) == len(list(anywhere.home.glob("snapshots/*"))) == 2
    removed = anywhere.json("clean", "--older-than", "0", "--yes")
    assert [(item["kind"], item["removed"]) for item in removed] == [
        ("job", True),
        ("snapshot", True),
    ]
    anywhere.write("go")
    assert anywhere.ddpw("logs", "-f", live).stdout == "fine\n"


def test_clean_leaves_nothing_but_what_a_job_wrote_into_a_snapshot(here):
    here.write("task.py")
    here.ddpw("run", "task.py")
    (next(here.home.glob("snapshots/*")) / "task.py.weights").touch()  # As an older job may have.
    assert "a job wrote task.py.weights" in here.ddpw("clean", "--older-than", "0", "--yes").stderr
    (kept,) = here.home.glob("snapshots/*/task.py.weights")
    kept.unlink()
    here.ddpw("clean", "--older-than", "0", "--yes")
    assert list(here.home.glob("*/*")) == []
