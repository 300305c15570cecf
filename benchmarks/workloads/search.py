"""`search.py LAUNCHER`: 60 trials, four at once. Prints the percentage of time that they fill."""

import sys
import time
from pathlib import Path

import optuna

TRIALS, AT_ONCE = 60, 4


def train(seconds, log):
    start = time.time()
    time.sleep(seconds)
    with open(log, "a") as file:
        print(start, time.time(), file=file)
    return seconds


def length(trial):
    return trial.suggest_float("seconds", 0.5, 5)


def in_batches(sampler, log):
    """Ask for four trials, wait for them all and tell their values, as Hydra's sweeper does."""
    import submitit

    executor, study = submitit.SlurmExecutor("logs"), optuna.create_study(sampler=sampler)
    for _ in range(TRIALS // AT_ONCE):
        trials = [study.ask() for _ in range(AT_ONCE)]
        jobs = executor.map_array(train, list(map(length, trials)), [log] * AT_ONCE)
        for trial, job in zip(trials, jobs, strict=True):
            study.tell(trial, job.result())


def without_a_driver(sampler, log):
    from ddpw_hpc import Platform
    from ddpw_hpc.integrations.optuna import submit

    options = {"n_trials": TRIALS, "parallelism": AT_ONCE, "sampler": sampler}
    submit(lambda trial: train(length(trial), log), Platform(target="slurm"), **options).results()


if __name__ == "__main__":
    log = Path(f"{sys.argv[1]}.times").absolute()
    search = in_batches if sys.argv[1] == "submitit" else without_a_driver
    search(optuna.samplers.RandomSampler(seed=0), log)
    lines = (map(float, line.split()) for line in log.read_text().splitlines())
    starts, ends = zip(*lines, strict=True)
    assert len(starts) == TRIALS
    print(100 * (sum(ends) - sum(starts)) / (AT_ONCE * (max(ends) - min(starts))))
