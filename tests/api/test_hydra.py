"""OmegaConf's configs in a task, and the output folders of Hydra's apps."""

import pytest

pytestmark = pytest.mark.slow

SECRET = "hunter2-and-then-some"
APP = """
    import os, hydra
    from hydra.core.hydra_config import HydraConfig
    @hydra.main(config_path=".", config_name="config", version_base=None)
    def main(cfg):
        name = f"result-{os.environ['RANK']}"
        with open(f"{HydraConfig.get().runtime.output_dir}/{name}", "w") as file:
            file.write(str(cfg.lr))
    if __name__ == "__main__": main()
"""
# With a clock that stands still, all runs start in the same second.
ONE_SECOND = """
    import datetime, hydra.core.utils
    class Stopped(datetime.datetime):
        now = classmethod(lambda cls: cls(2020, 1, 1))
    hydra.core.utils.datetime = Stopped
"""


def test_configs_resolve_as_in_the_caller_and_keep_secrets_out_of_the_job(here):
    here.write(
        "config.yaml",
        """
        lr: 2
        out: ${hydra:runtime.output_dir}
        model:
          started: ${now:%H-%M-%S.%f}
          lr: ${times:${lr},3}
          name: ${hydra:job.name}
          token: ${oc.env:MY_TOKEN}
          header: ${bearer:${.token}}
          gone: ${oc.env:GONE,default}
        hydra: {job: {chdir: true, env_copy: [MY_TOKEN], env_set: {B: "${oc.env:MY_TOKEN}"}}}
        """,
    )
    here.write("late.py", "import omegaconf\nomegaconf.OmegaConf.register_new_resolver('x', abs)")
    argument, from_global, swept = here.python(
        """
        import hashlib, hydra, logging
        from omegaconf import OmegaConf
        @remote(setup=["unset GONE"])
        def task(model, lr=None):
            __import__("late")
            model = model or CONFIG.model
            if lr: CONFIG.lr = lr
            logging.getLogger(__name__).info("epoch 1")
            hidden = hashlib.md5((model.token + model.header).encode()).hexdigest()
            return [model.started, model.lr, model.name, hidden, CONFIG.out,
                    hydra.utils.get_original_cwd()]
        @hydra.main(config_path=".", config_name="config", version_base=None)
        def main(cfg):
            global CONFIG
            CONFIG = cfg
            import late
            OmegaConf.register_new_resolver("times", lambda a, b: a * b)
            OmegaConf.register_new_resolver("bearer", "Bearer {}".format, use_cache=True)
            cfg.model.header
            OmegaConf.register_new_resolver("held", lambda token=cfg.model.token: token)
            out([task.run(cfg.model), task(cfg.model)])
            out([task.run(None, lr=5), task(None, lr=5)])
            out([task.map([cfg.model]), [task(cfg.model)]])
        if __name__ == "__main__": main()
        """,
        env={"MY_TOKEN": SECRET, "GONE": "set"},
    )
    for in_job, plain in (argument, from_global, swept):
        assert in_job == plain
    assert (argument[0][1], from_global[0][1]) == (6, 15)
    assert here.last.stdout.count("[__main__][INFO] - epoch 1") == 5
    assert "${oc.env:GONE}, which is not set here" in here.last.stdout
    stored = [path for path in here.home.rglob("*") if path.is_file()]
    assert [path for path in stored if SECRET.encode() in path.read_bytes()] == []


def test_a_hydra_app_can_be_the_task(here):
    here.write("conf/config.yaml", "lr: 1")
    assert here.python(
        """
        import hydra
        @remote
        @hydra.main(config_path="conf", config_name="config", version_base=None)
        def main(cfg): out(cfg.lr)
        if __name__ == "__main__": main(); main.run()
        """,
        "lr=2",
    ) == [2, 2]


@pytest.fixture
def results(here):
    """An app whose clock stands still, and a function that lists what it has written."""
    here.write("config.yaml", "lr: 0")
    here.write("app.py", ONE_SECOND + APP)
    return lambda folder: {
        str(path.relative_to(here.dir / folder)): path.read_text()
        for path in (here.dir / folder).rglob("result-*")
    }


def test_trials_get_a_folder_each_unless_they_have_one(here, results):
    sweep = ["sweep", "--grid", "lr=1,2"]
    here.ddpw(*sweep, "--set", "source=false", "--", "python", "app.py", "lr={lr}")
    assert results("outputs/2020-01-01") == {
        "00-00-00-trial-0/result-0": "1",
        "00-00-00-trial-1/result-0": "2",
    }
    here.ddpw(*sweep, "app.py", "lr={lr}", "hydra.run.dir=each/${lr}")
    assert results("each") == {"1/result-0": "1", "2/result-0": "2"}
    here.ddpw(*sweep, "--parallelism", "1", "app.py", "lr={lr}", "hydra.run.dir=one/run")
    assert results("one") == {"run/result-0": "1", "run-trial-1/result-0": "2"}


def test_ranks_share_a_folder_and_jobs_do_not(here, results):
    here.ddpw("run", "app.py", "lr=1")
    said = here.ddpw("run", "--procs", "2", "app.py", "lr=2").stdout
    assert said.count("all 2 ranks share it") == 1
    assert results("outputs/2020-01-01") == {
        "00-00-00/result-0": "1",
        "00-00-00-2/result-0": "2",
        "00-00-00-2/result-1": "2",
    }
    again = here.ddpw("run", "app.py", "lr=3", "hydra.run.dir=outputs/2020-01-01/00-00-00")
    assert "another run has used" in again.stdout
    assert results("outputs/2020-01-01")["00-00-00/result-0"] == "3"
