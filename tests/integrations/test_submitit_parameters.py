"""submitit's parameters keep their meaning as Platform fields."""

import inspect

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ddpw_hpc import Platform, PlatformError, Retry
from ddpw_hpc.integrations.slurm_parameters import KEYS, translate


def test_every_key_of_submitit_is_known(monkeypatch):
    monkeypatch.setenv("SUBMITIT_LOG_LEVEL", "NOCONFIG")
    from submitit.slurm import slurm

    theirs = set(inspect.signature(slurm._make_sbatch_string).parameters)
    assert theirs - KEYS == {"command", "folder", "map_count"}


@given(*[st.integers(1, 8)] * 4)
@settings(max_examples=25, derandomize=True)
def test_what_counts_for_each_task_is_multiplied_for_the_node(tasks, gpus, cpus, gib):
    each = {"tasks_per_node": tasks, "gpus_per_task": gpus, "cpus_per_task": cpus}
    platform = Platform(**translate(each | {"slurm_mem_per_gpu": f"{gib}GB"}).fields)
    assert (platform.n_procs_per_node, platform.n_gpus_per_node) == (tasks, tasks * gpus)
    assert platform.n_cpus_per_node == tasks * cpus
    assert platform.slurm_additional_parameters == {"mem-per-gpu": f"{gib}GB"}


def test_the_more_specific_key_wins_and_several_gpus_are_still_one_task():
    fields, parallelism = translate(
        {"slurm_time": 7, "timeout_min": 60, "gres": "gpu:a100:4,tmp:1", "mem_gb": 1.5}
        | {"qos": "low", "additional_parameters": {"qos": "high", "mail_type": "END"}}
        | {"max_num_timeout": 2, "signal_delay_s": 30, "array_parallelism": 3, "account": None}
    )
    assert parallelism == 3 and fields == {
        "n_nodes": 1,
        "n_procs_per_node": 1,
        "n_gpus_per_node": 4,
        "gpu_type": "a100",
        "gpu_request": "gres",
        "mem_per_node": 1.5,
        "timeout_min": 7,
        "qos": "high",
        "slurm_additional_parameters": {"gres": "tmp:1", "mail-type": "END"},
        "retry": Retry(3, ["worker_lost", "preempted", "timeout"]),
        "stop_notice": 30,
    }


def test_the_time_limit_can_be_the_tasks_own_and_a_misspelt_key_is_named():
    fields, parallelism = translate({"timeout_min": 0.5}, time_the_task=True)
    assert (fields["timeout_seconds"], parallelism) == (30, 256) and "timeout_min" not in fields
    with pytest.raises(PlatformError, match=r"'slurm_partiton'.*'partition'"):
        translate({"slurm_partiton": "x"})
