"""Slurm's signals reach the ranks once, and a task that gives way to one has not completed."""

import time

import pytest

from ..sandbox import PREEMPTIBLE, eventually

UNTIL_GO = "until [ -e go ]; do sleep 0.1; done"

LISTENER = """
name = f"{sys.argv[1]}-{os.environ['RANK']}"
def note(number, frame):
    with open(name, "a") as file: print(signal.Signals(number).name, file=file)
for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGTERM):
    signal.signal(number, note)
Path(name).touch()
until("go")
"""

SAVER = """
if context().attempt == 0:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    Path(f"up-{sys.argv[1]}").touch()
    time.sleep(900)
print("finished")
"""


def test_each_rank_gets_a_users_signal_once(any_site):
    any_site.script(LISTENER)
    any_site.write("data/file")
    staged = ["--set", "template=stage", "--set", "template_options.data=data"]
    ways = {
        "script": ["--nodes", "2", "--procs", "2", "main.py"],
        "command": ["--", "python", "main.py"],
        "staged": [*staged, "main.py"],
    }
    jobs = [any_site.json("submit", *words, way) for way, words in ways.items()]
    ranks = ["script-0", "script-1", "script-2", "script-3", "command-0", "staged-0"]
    any_site.appear(*ranks)

    def heard():
        return [(any_site.dir / rank).read_text().split() for rank in ranks]

    sent = []
    for name, *how in (["SIGUSR1"], ["SIGUSR2", "--full"], ["SIGALRM"], ["SIGTERM"]):
        any_site.run("scancel", f"--signal={name}", *how, *(job["slurm_id"] for job in jobs))
        sent.append(name)
        eventually(lambda: all(len(names) >= len(sent) for names in heard()))
        time.sleep(1)  # A second copy would come by now.
    any_site.write("go")
    ends = [any_site.wait(job["id"]) for job in jobs]
    assert heard() == [sent] * len(ranks)
    for end in ends:
        assert (
            end["state"] == "failed" and "caught SIGTERM and exited with code 0" in end["message"]
        )


def test_a_task_that_catches_a_preemption_and_exits_well_continues(any_site):
    any_site.script(SAVER)
    shell = 'trap "exit 0" TERM; [ $DDPW_ATTEMPT = 1 ] || { touch up-shell; sleep 900 & wait; }'
    jobs = [
        any_site.submit(*PREEMPTIBLE, "main.py", "script"),
        any_site.submit(*PREEMPTIBLE, "--", "python", "main.py", "command"),
        any_site.submit(*PREEMPTIBLE, "--", "bash", "-c", f"{shell}; echo finished"),
    ]
    grid = ["--detach", *PREEMPTIBLE, "--grid", "name=trial", "main.py", "{name}"]
    sweep = any_site.ddpw("sweep", *grid).stdout.strip()
    child = any_site.submit("--after", jobs[0], "--", "ddpw", "logs", jobs[0])
    any_site.appear("up-script", "up-command", "up-shell", "up-trial")
    any_site.preempt()
    for job in jobs:
        status = any_site.wait(job)
        assert (status["state"], status["attempt"]) == ("completed", 1)
        assert "Attempt 0: The job was preempted" in status["explanation"]
        assert "Attempt 1 may have started over" in status["explanation"]
    for job in (*jobs, sweep, child):
        assert any_site.wait(job)["state"] == "completed"
        assert "finished" in any_site.ddpw("logs", job).stdout


def test_a_task_that_catches_its_time_limit_and_exits_well_has_timed_out(cluster):
    cluster.script(SAVER)
    early = ["--time", "2", "--set", "slurm_additional_parameters.signal=TERM@110"]
    jobs = [
        cluster.submit("--time", "1", "main.py", "script"),
        cluster.submit("--time", "1", "--", "python", "main.py", "command"),
        cluster.submit(*early, "main.py", "warned"),
    ]
    grid = ["--detach", "--time", "1", "--grid", "name=trial", "main.py", "{name}"]
    sweep = cluster.ddpw("sweep", *grid).stdout.strip()
    child = cluster.submit("--after", jobs[0], "--", "true")
    assert [cluster.wait(job)["state"] for job in jobs] == ["timeout"] * 3
    assert "Trial 0: The job reached its time limit" in cluster.wait(sweep)["explanation"]
    status = cluster.wait(child)
    assert status["state"] == "cancelled" and "which ended as timeout" in status["message"]


CHILDREN = """
import multiprocessing

def count(name):
    while True:
        with open(name, "a") as file: file.write(".")
        time.sleep(0.05)

if __name__ == "__main__":
    import torch
    ways = ("fork", "spawn")
    children = [multiprocessing.get_context(w).Process(target=count, args=[w]) for w in ways]
    for child in children: child.start()
    code = "import time; open('other', 'w'); time.sleep(900)"
    other = subprocess.Popen([sys.executable, "-c", code])
    saved = Path(os.environ["DDPW_CHECKPOINT_DIR"], "step")
    if saved.exists():
        print("resumed at", saved.read_text())
    for step, _ in enumerate(torch.utils.data.DataLoader(range(9000), num_workers=2)):
        Path("up").touch()
        time.sleep(0.1)
        if saved.exists() or context().should_stop():
            break
    time.sleep(0.5)
    alive = [child.is_alive() for child in children] + [other.poll() is None]
    for child in (*children, other): child.terminate()
    for child in children: child.join()
    print(alive, [child.exitcode for child in children], other.wait())
    if not saved.exists():
        saved.write_text(str(step + 1))
        context().requeue()
"""


@pytest.mark.torch
def test_python_children_live_through_the_grace_time_and_can_still_be_terminated(any_site):
    any_site.script(CHILDREN)
    job = any_site.submit(*PREEMPTIBLE, "main.py")
    any_site.appear("up", "fork", "spawn", "other")
    any_site.preempt()
    status = any_site.wait(job)
    assert (status["state"], status["attempt"]) == ("completed", 1)
    assert "started over" not in status["explanation"]
    first, second = (any_site.ddpw("logs", job, "--attempt", n).stdout for n in "01")
    assert first == "[True, True, True] [-15, -15] -15\n" and second.startswith("resumed at")


def test_a_task_that_returns_when_it_should_stop_completes_with_a_remark(cluster):
    cluster.script(
        """
        Path(f"up-{sys.argv[1]}").touch()
        while not context().should_stop(): time.sleep(0.1)
        """
    )
    grid = ["--detach", *PREEMPTIBLE, "--grid", "name=trial", "main.py", "{name}"]
    jobs = [
        cluster.submit(*PREEMPTIBLE, "--", "python", "main.py", "command"),
        cluster.submit(*PREEMPTIBLE, "--", "bash", "-c", "python main.py shell; true"),
        cluster.ddpw("sweep", *grid).stdout.strip(),
    ]
    deaf = cluster.submit(*PREEMPTIBLE, "--", "bash", "-c", f'trap "" TERM; touch up; {UNTIL_GO}')
    cluster.appear("up-command", "up-shell", "up-trial", "up")
    cluster.preempt()
    for status in map(cluster.wait, jobs):
        assert status["state"] == "completed" and not status["attempt"]
        assert "returned early" in status["explanation"] and "requeue()" in status["explanation"]
    cluster.write("go")
    status = cluster.wait(deaf)
    assert (status["state"], status["attempt"]) == ("completed", 0)
    assert "early" not in status["explanation"]


def test_a_preemption_that_is_announced_with_the_users_signal(private_cluster):
    cluster = private_cluster(accounting=False, conf="PreemptParameters=send_user_signal")
    cluster.script(
        """
        asks = sys.argv[1] == "asks"
        signal.signal(signal.SIGUSR1, lambda *_: asks or sys.exit(0))
        Path(sys.argv[1]).touch()
        while context().attempt == 0:
            if asks and context().should_stop(): context().requeue()
            time.sleep(0.1)
        """
    )
    warned = [*PREEMPTIBLE, "--time", "60", "--set", "slurm_additional_parameters.signal=USR1@60"]
    jobs = [cluster.submit(*warned, "main.py", how) for how in ("asks", "exits")]
    cluster.appear("asks", "exits")
    cluster.preempt()
    asked, exited = (cluster.wait(job)["explanation"] for job in jobs)
    assert "Attempt 0: The task asked to be requeued. The job was preempted" in asked
    assert "higher priority. The task caught SIGUSR1" in exited


def test_a_task_that_has_slurm_requeue_it_continues(cluster):
    line = "[ $DDPW_ATTEMPT = 1 ] || { trap '' TERM; scontrol requeue $SLURM_JOB_ID; }"
    status = cluster.wait(cluster.submit("--", "bash", "-c", line))
    assert (status["state"], status["attempt"]) == ("completed", 1)


LIGHTNING = """
import torch, lightning as L

class Net(L.LightningModule):
    def __init__(self): super().__init__(); self.w = torch.nn.Linear(1, 1)
    def on_train_start(self): self.first = self.global_step; print("begins at", self.first)
    def training_step(self, x):
        if self.global_step > 3: Path(f"up-{sys.argv[1]}").touch()
        self.trainer.should_stop = os.environ["DDPW_ATTEMPT"] != "0"
        time.sleep(0.2)
        return self.w(x).sum()
    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.1)

quiet = dict(logger=False, enable_progress_bar=False, enable_model_summary=False)
trainer = L.Trainer(max_steps=5000, default_root_dir=sys.argv[1], **quiet)
trainer.fit(Net(), torch.utils.data.DataLoader(torch.ones(10, 1)))
"""


@pytest.mark.torch
def test_lightning_requeues_itself_at_its_signal_and_continues_after_a_preemption(cluster):
    cluster.script(LIGHTNING)
    recipe = ["--time", "60", "--set", "slurm_additional_parameters.signal=SIGUSR1@90"]
    warned = cluster.json("submit", "--partition", "cpu", *recipe, "main.py", "warned")
    preempted = cluster.submit(*PREEMPTIBLE, "--", "python", "main.py", "preempted")
    cluster.appear("up-warned", "up-preempted")
    cluster.run("scancel", "--signal=USR1", warned["slurm_id"])
    cluster.preempt()
    for status in map(cluster.wait, (warned["id"], preempted)):
        assert (status["state"], status["attempt"]) == ("completed", 1), status["explanation"]
    begun = cluster.ddpw("logs", warned["id"]).stdout.partition("begins at")[2].split()[0]
    assert int(begun) > 3
