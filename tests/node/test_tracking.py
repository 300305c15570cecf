"""Weights & Biases. The real package runs offline, and only inside the lab's closed network."""

import pytest

from ddpw_hpc import Platform, PlatformError
from ddpw_hpc.spec import tracking

from ..laptop import TORCH_PYTHON

KEY = "0123456789abcdef" * 2
SHOW = """
    def task(_=None):
        print(os.environ.get("WANDB_API_KEY"))
        if context().attempt == 0 and context().world_size > 1: context().requeue()
        found = {k[6:]: v for k, v in os.environ.items() if k.startswith("WANDB_")}
        return found | {"API_KEY": len(found.get("API_KEY", ""))}
"""


@pytest.mark.slow
def test_each_job_or_trial_has_its_run_and_the_key_stays_secret(here):
    here.write("../key", KEY)
    here.write(
        "ddpw.toml",
        f'[tracking.wandb]\nproject = "my proj"\nsecret_ref = "file://{here.root}/key"\n',
    )
    job, (first, second), sweep, trials, off = here.python(
        SHOW
        + """
    if __name__ == "__main__":
        job = remote(task, nodes=2, tracking={"entity": "lab", "tags": "a,b"}).submit()
        out(job.id); out(job.results())
        sweep = remote(task).submit_map([0, 1])
        out(sweep.id); out(sweep.results())
        out(remote(task, tracking=False).run())
    """
    )
    assert first.pop("DIR").endswith("attempt-1/output") and second["MODE"] == "disabled"
    named = {"PROJECT": "my proj", "ENTITY": "lab", "TAGS": "a,b", "NAME": "task"}
    assert first == named | {"RUN_ID": job, "RESUME": "allow", "API_KEY": len(KEY)}
    assert [t["RUN_GROUP"] for t in trials] == [sweep] * 2 and off == {"API_KEY": 0}
    assert len({job, *(t["RUN_ID"] for t in trials)}) == 3
    link = f"https://wandb.ai/lab/my%20proj/runs/{job}"
    assert link in here.last.stderr and link in here.ddpw("status", job).stdout
    stored = [path for path in here.home.glob("jobs/**/*") if path.is_file()]
    assert stored and not any(KEY.encode() in path.read_bytes() for path in stored)


@pytest.mark.slow
def test_without_an_entity_the_link_is_the_one_that_the_sdk_printed(here):
    say = "echo View run at https://wandb.ai/me/$WANDB_PROJECT/runs/$WANDB_RUN_ID $WANDB_API_KEY"
    here.env["WANDB_API_KEY"] = KEY
    job = here.submit("--set", "tracking=true", "--", "sh", "-c", say)
    assert here.wait(job)["tracking"]["url"] == f"https://wandb.ai/me/project/runs/{job}"
    assert here.ddpw("logs", job).stdout.endswith(" ***\n")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"projekt": "x"}, "Did you mean 'project'"),
        ({"secret_ref": KEY}, "never the secret itself"),
        ({"project": "a/b"}, "free of /"),
        ({"base_url": f"https://me:{KEY}@host"}, "no password"),
        ("mlflow", "True, False or a dict"),
    ],
)
def test_bad_options_are_refused_without_repeating_a_secret(value, message):
    with pytest.raises(PlatformError, match=message) as caught:
        Platform(tracking=value)
    assert KEY not in str(caught.value)


@pytest.mark.torch
def test_offline_runs_come_back_with_the_outputs_and_status_says_how_to_sync(laptop):
    laptop.configure(cluster={"interpreter": TORCH_PYTHON})
    with open(laptop.home / "config.toml", "a") as config:
        config.write('tracking = { mode = "offline" }\n')
    laptop.write("train.py", "import wandb\nwith wandb.init() as run: run.log({'loss': 0.5})")
    laptop.ddpw("run", "--env", "WANDB_ERROR_REPORTING=false", "train.py")
    status = laptop.json("status", "train")
    assert status["tracking"]["sync"] in status["explanation"]
    laptop.shadow("wandb", 'shift; for run in "$@"; do ls "$run"; done')
    synced = laptop.run("sh", "-c", status["tracking"]["sync"])
    assert f"run-{status['id']}.wandb" in synced.stdout.split()


@pytest.mark.torch
def test_wandbs_own_settings_understand_the_variables_of_ranks_and_of_helpers():
    import wandb

    def read(variables):
        (settings := wandb.Settings()).update_from_env_vars(variables)
        names = ("project", "entity", "run_group", "run_tags", "base_url", "mode", "x_primary")
        return [getattr(settings, name) for name in (*names, "run_id", "resume")]

    options = {"project": "p", "entity": "lab", "tags": ["a", "b"], "base_url": "https://w.invalid"}
    common = ["p", "lab", "job", ("a", "b"), "https://w.invalid"]
    for mode, other_rank, helper in (
        ("offline", ["disabled", True, "jobt3", "allow"], ["offline", True, None, None]),
        ("shared", ["shared", False, "jobt3", "allow"], ["shared", False, "jobt3", "allow"]),
    ):
        first, second = (
            tracking.variables(options | {"mode": mode}, "job", "name", rank, 3) for rank in (0, 1)
        )
        assert read(first) == [*common, mode, True, "jobt3", "allow"]
        assert read(second) == common + other_rank
        assert read(tracking.for_helpers(first)) == common + helper
