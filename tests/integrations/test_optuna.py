"""Searches with the real Optuna."""

import pytest

from ..laptop import TORCH_PYTHON
from ..sandbox import PREEMPTIBLE

pytestmark = pytest.mark.slow

HEAD = """
import optuna
from ddpw_hpc.integrations.optuna import extend, study, submit
def trials(found): return [[t.state.name, t.params, t.values] for t in found.trials]
"""


def test_a_seeded_search_draws_and_prunes_as_optuna_alone_does_and_can_be_given_more(here):
    ours, plain, best = here.python(
        HEAD
        + """
def objective(trial):
    x, kind = trial.suggest_float("x", -5, 5), trial.suggest_categorical("kind", ["a", None])
    for step in range(trial.suggest_int("steps", 2, 4)):
        trial.report(-x * x + step, step)
        if trial.should_prune(): raise optuna.TrialPruned()
    return -x * x
def settings():
    sampler = optuna.samplers.TPESampler(seed=3, n_startup_trials=4)
    return dict(direction="maximize", sampler=sampler, pruner=optuna.pruners.MedianPruner(2))
if __name__ == "__main__":
    sweep = submit(objective, P(), n_trials=7, parallelism=1, **settings())
    sweep.wait(); extend(sweep, 3).wait(); sweep.extend(range(2)).wait()
    (plain := optuna.create_study(**settings())).optimize(objective, n_trials=12)
    out(trials(study(sweep))); out(trials(plain)); out(study(sweep).best_value)
"""
    )
    assert ours == plain and {"PRUNED", "COMPLETE"} == {state for state, _, _ in ours}
    lines = here.ddpw("result", "objective", "--csv", "--sort", "-result").stdout.splitlines()
    assert lines[0] == "trial,x,kind,steps,state,seconds,result"
    assert float(lines[1].split(",")[-1]) == best
    assert sum(",pruned," in line for line in lines) == sum(s == "PRUNED" for s, _, _ in ours)


def test_parallel_trials_differ_and_none_is_left_running_however_it_ends(here):
    found, states, retried, refusals = here.python(
        HEAD
        + """
def objective(trial):
    x, index = trial.suggest_float("x", 0, 1), int(os.environ["DDPW_TRIAL"])
    if not os.path.exists("mended"):
        if index == 1: os.kill(os.getpid(), signal.SIGKILL)
        if index == 2: raise ValueError("no good")
        if index == 7: return float("nan"), 0
    return x, 1 - x
if __name__ == "__main__":
    sampler = optuna.samplers.RandomSampler(seed=0)
    both = ["minimize", "maximize"]
    sweep = submit(objective, P(), n_trials=8, parallelism=3, direction=both, sampler=sampler)
    sweep.wait()
    out(trials(study(sweep)))
    out([[row["state"], row["parameters"]["x"]] for row in sweep.table()])
    Path("mended").touch(); out(sweep.retry_failed().results())
    def refused(call):
        try: call()
        except DdpwError as error: return str(error)
    out([refused(lambda: submit(objective, P(), **bad)) for bad in (
        dict(n_trials=0), dict(n_trials=1, direction="up"), dict(n_trials=1, sampler="tpe"))])
"""
    )
    assert sorted(state for state, _, _ in found) == ["COMPLETE"] * 5 + ["FAIL"] * 3
    assert len({parameters["x"] for _, parameters, _ in found}) == 8
    assert [index for index, (state, _) in enumerate(states) if state == "failed"] == [1, 2, 7]
    assert [values[0] for values in retried] == [x for _, x in states]
    assert [text.split()[0] for text in refusals] == ["n_trials", "direction", "sampler"]


def test_a_preempted_trial_goes_on_with_its_parameters_although_it_returned(cluster):
    sweep = cluster.python(
        HEAD
        + f"""
def objective(trial):
    x = trial.suggest_float("x", 0, 1)
    with open("drawn", "a") as file: file.write(f"{{x}}\\n")
    if not os.path.exists("held"):
        signal.signal(signal.SIGTERM, lambda *_: Path("stop").touch())
        Path("held").touch(); until("stop")
        return -1
    return x
if __name__ == "__main__":
    where = P(partition={PREEMPTIBLE[1]!r}, slurm_additional_parameters=dict(nodelist="n1"))
    out(submit(objective, where, n_trials=2, parallelism=1).id)
"""
    )
    cluster.appear("held")
    cluster.preempt()
    assert cluster.wait(sweep)["state"] == "completed"
    found = cluster.python(HEAD + "out(trials(study(Sweep.load(sys.argv[1]))))", sweep, name="b.py")
    first, again, second = map(float, (cluster.dir / "drawn").read_text().split())
    assert first == again != second
    assert found == [["COMPLETE", {"x": x}, [x]] for x in (first, second)]


@pytest.mark.torch
def test_the_ranks_on_two_nodes_share_a_trial_that_a_laptop_has_submitted(laptop):
    laptop.configure(cluster={"interpreter": TORCH_PYTHON})
    found, results, rows = laptop.python(
        HEAD
        + """
def objective(trial):
    import torch.distributed as dist
    own = [trial.number, trial.suggest_float("x", 0, 1), trial.suggest_int("n", 1, 10**6),
           trial.suggest_categorical("c", list("abcdefgh"))]
    if dist.get_rank() == 0: trial.report(trial.number, 0)
    dist.all_gather_object(every := [None, None], [*own, trial.should_prune()])
    assert every[0] == every[1]
    if every[0][-1]: raise optuna.TrialPruned()
    return own[1]
if __name__ == "__main__":
    pruner = optuna.pruners.ThresholdPruner(upper=1.5)
    sweep = submit(objective, P(n_nodes=2), n_trials=3, parallelism=1, pruner=pruner)
    results = sweep.results()
    out(trials(study(sweep))); out(results)
    out([[r["parameters"], r["pruned"]] for r in sweep.table()])
"""
    )
    assert [state for state, _, _ in found] == ["COMPLETE", "COMPLETE", "PRUNED"]
    assert results == [found[0][1]["x"], found[1][1]["x"], None]
    assert rows == [[parameters, state == "PRUNED"] for state, parameters, _ in found]
