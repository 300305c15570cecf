"""Hugging Face and Lightning scripts that continue after an interruption, without a change."""

import json
import re
import time

import pytest

from ..sandbox import REPOSITORY, eventually, outputs
from .resume_programs import HUGGING_FACE, LIGHTNING

pytestmark = pytest.mark.torch

# Attempt N dawdles from step 35 * (N + 1), if a fault is planned for it.
FAULTY = """
import program
attempt, faults = int(os.environ["DDPW_ATTEMPT"]), int(sys.argv[1])
steps = []
def each_step(step):
    steps.append(step)
    print("step", step, flush=True)
    if attempt < faults and step >= 35 * (attempt + 1) and len(steps) > 1:
        Path(f"up-{attempt}-{os.environ['RANK']}").touch()
        time.sleep(900 if attempt == 0 else 2)
try:
    out(program.train("long", each_step, folder=sys.argv[2]))
finally:
    print("went on to publish")
"""


def steps_of(sandbox, job, attempt, rank):
    log = sandbox.home / f"jobs/{job}/launch-0/attempt-{attempt}/rank-{rank}.log"
    text = log.read_text()
    return [int(step) for step in re.findall(r"(?m)^step (\d+)$", text)], text


@pytest.mark.parametrize(
    ("program", "command"),
    [(HUGGING_FACE, ["main.py"]), (LIGHTNING, ["--", "python", "main.py"])],
    ids=["hugging face", "lightning"],
)
def test_two_nodes_end_with_the_same_weights_after_a_lost_node_and_a_preemption(
    private_cluster, program, command
):
    cluster = private_cluster()
    cluster.write("program.py", program)
    cluster.script(FAULTY)
    whole = cluster.run("ddpw", "run", "--procs", "2", "main.py", "0", "whole").stdout
    expected = json.loads(re.search(r"OUT (.*)", whole)[1])
    where = ["--partition", "scavenge", "--set", "slurm_additional_parameters.nodelist=n1,n2"]
    job = cluster.submit("--auto-resume", "--nodes", "2", *where, *command, "2", "out")

    eventually(lambda: len(list(cluster.dir.glob("up-0-*"))) == 2, 300)
    cluster.lab("crash", "n2")
    (ours,) = cluster.home.glob(f"jobs/{job}/checkpoints/*/*/step-*")
    for cut_off in (ours.with_name("step-34.0.2"), cluster.dir / "out/checkpoint-34"):
        cut_off.mkdir()
    cluster.write("out/hpc_ckpt_9.ckpt", "another job's")
    eventually(lambda: time.sleep(1) or cluster.json("status", job)["state"] != "running")
    cluster.lab("boot", "n2")

    eventually(lambda: cluster.hurry() or len(list(cluster.dir.glob("up-1-*"))) == 2, 300)
    cluster.preempt()
    status = cluster.wait(job)
    assert (status["state"], status["attempt"]) == ("completed", 2), status["explanation"]
    stop = steps_of(cluster, job, 1, 0)[0][-1]
    for rank in range(2):
        (lost, _), (preempted, text), (last, end) = (
            steps_of(cluster, job, attempt, rank) for attempt in range(3)
        )
        assert lost == list(range(1, 36))
        assert preempted == list(range(31, stop + 1)) and "publish" not in text
        assert last == list(range(stop + 1, 201)) and outputs(end) == expected
    for said in ("lost", "preempted", f"Attempt 2: The training resumed at step {stop}.", "loss"):
        assert said in status["explanation"]


def test_a_shell_script_outlasts_its_time_limit_and_goes_on_only_once_it_has_trained(cluster):
    example = (REPOSITORY / "examples/train_hugging_face.py").read_text()
    slow = "model.register_forward_hook(lambda *_: time.sleep(os.getenv('DDPW_ATTEMPT') == '0'))"
    example = example.replace("trainer.train()", f"import os, time\n{slow}\ntrainer.train()")
    cluster.write("train.py", example.replace("max_steps=60", "max_steps=120"))
    work = ["bash", "-c", "python train.py; echo $DDPW_ATTEMPT >>published"]
    job = cluster.submit("--auto-resume", "--time", "2", "--", *work)
    status = cluster.wait(job)
    assert (status["state"], status["attempt"]) == ("completed", 1), status["explanation"]
    first, second = (cluster.ddpw("logs", job, "--attempt", n).stdout for n in "01")
    stop = re.search(r"saved step (\d+), and asked to be requeued", first)[1]
    assert "eval_loss" not in first and f"resumed at step {stop}." in second
    assert float(re.search(r"The loss is (\S+) after 120 steps", second)[1]) < 0.5
    assert (cluster.dir / "published").read_text() == "1\n"
    assert re.search(r"eval_loss: \S+ at step 120", status["explanation"])


# The notice comes at every step, so that a training stops in each place where it can.
CASES = """
import hf, lit, torch, transformers, lightning.pytorch as L
from ddpw_hpc.integrations import lightning as for_lightning, transformers as for_transformers
name, variant = sys.argv[1].split("-")
job, program = context(), {"hf": hf, "lit": lit}[name]
callback = {"hf": for_transformers, "lit": for_lightning}[name].AutoResume()
job.should_stop = lambda: True
def note(what):
    with open(f"{sys.argv[1]}.jsonl", "a") as file: print(json.dumps(what), file=file)
def cut(variant, **options): return program.train(variant, note, [callback], "shared", **options)
def whole(variant, folder=f"whole-{sys.argv[1]}"): return program.train(variant, int, (), folder)
plain = {"hf": "plain", "lit": "shuffled"}[name]

if variant == "given":  # As a script that continues from a checkpoint of an earlier job.
    if job.attempt == 0: note(whole("best", "earlier"))
    found = {"hf": "checkpoint-2", "lit": "lightning_logs/*/checkpoints/*"}[name]
    note(cut("best", start=str(next(Path("earlier").glob(found)))))
elif variant == "twice":
    if job.attempt == 0: note([whole(plain), whole("best")])
    note([cut(plain), cut("best")])
elif variant == "other":
    cut(plain if job.attempt == 0 else "long")
elif variant == "changed":
    if name == "hf": transformers.Trainer._save_checkpoint = lambda self, model, trial, more: None
    else: del L.loops._FitLoop.on_advance_start
    cut(plain)
else:
    Path("shared").mkdir(exist_ok=True)
    Path("shared/hpc_ckpt_1.ckpt").write_text("another job's")
    if job.attempt == 0: note(whole(variant))
    note(cut(variant))
"""


def test_the_callbacks_continue_from_every_step_in_trials_that_share_a_folder(here):
    here.write("hf.py", HUGGING_FACE)
    here.write("lit.py", LIGHTNING)
    here.script(CASES)
    exact = ["hf-twice", "lit-twice", "lit-reloaded", "lit-stream", "lit-stateful"]
    refused = ["hf-other", "lit-other", "hf-changed", "lit-changed"]
    cases = [*exact, "lit-iterator", "hf-given", "lit-given", *refused]
    libraries = ["lightning", "transformers.trainer", "transformers.models.gpt2.modeling_gpt2"]
    flags = ["--parallelism=1", "--set", f"preload={json.dumps(libraries)}"]
    here.ddpw("sweep", *flags, "--grid", f"case={','.join(cases)}", "main.py", "{case}", code=None)
    (sweep,) = here.jobs()
    ends = here.python(
        f"""
        trials = Sweep.load({sweep.name!r})
        out([[str(t.error or t.state), t.logs(), t.metrics().get("loss")] for t in trials])
        """,
        name="later.py",
    )
    state, log, loss = (dict(zip(cases, column, strict=True)) for column in zip(*ends, strict=True))

    def notes(case):
        file = here.dir / f"{case}.jsonl"
        return list(map(json.loads, file.read_text().splitlines())) if file.exists() else []

    assert {state[case] for case in cases if case not in refused} == {"completed"}, state
    for case in exact:
        assert notes(case)[0] == notes(case)[-1], case
    assert notes("hf-twice")[1:-1] == [*range(1, 8), *range(1, 7)]
    assert [step for step, _ in loss["lit-reloaded"]] == [1, 2, 3, 4, 5, 6]
    assert "Training 2 resumed at step 5" in log["hf-twice"]
    assert "The training had finished at step 7" in log["hf-twice"]
    assert "reads this epoch's data again up to batch 2" in log["lit-stream"]
    assert "cannot go to batch 2 of this epoch, because the data is an" in log["lit-iterator"]
    assert "ddpw: warning" not in log["lit-twice"] + log["lit-stateful"]
    assert notes("hf-given")[1:5] == [3, 4, 5, 6]
    assert notes("lit-given")[1] in (1, 2) and notes("lit-given")[1:-1] == sorted(
        notes("lit-given")[1:-1]
    )
    assert "cannot continue training 1: its max_steps was 7 and is now 200" in state["hf-other"]
    assert "cannot continue training 1: its max_epochs was 2" in state["lit-other"]
    assert "has no _save_checkpoint(model, trial)" in state["hf-changed"]
    assert "has no fit_loop.on_advance_start()" in state["lit-changed"]
    assert notes("hf-changed") == notes("lit-changed") == []
