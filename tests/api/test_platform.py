"""Platform: defaults, text forms and refusals."""

import argparse
import dataclasses
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddpw_hpc import DdpwError, Device, Platform, PlatformError, Retry
from ddpw_hpc.argparser import inject_platform_args


@pytest.mark.parametrize(
    ("fields", "device", "target", "gpus", "world"),
    [
        ({}, Device.CPU, "local", 0, 1),
        ({"n_gpus_per_node": 2}, Device.GPU, "local", 2, 2),
        ({"device": "GPU"}, Device.GPU, "local", 1, 1),
        ({"device": Device.SLURM, "n_nodes": 2}, Device.SLURM, "slurm", 1, 2),
        ({"device": "slurm", "n_gpus_per_node": 0}, Device.SLURM, "slurm", 0, 1),
        ({"device": "slurm", "accelerator": "cpu"}, Device.SLURM, "slurm", 0, 1),
        ({"device": "cpu", "n_gpus_per_node": 4}, Device.CPU, "local", 4, 4),
        ({"accelerator": "rocm"}, Device.GPU, "local", 1, 1),
        ({"n_nodes": "2", "n_procs_per_node": 3}, Device.CPU, "local", 0, 6),
    ],
)
def test_defaults_follow_from_the_device(fields, device, target, gpus, world):
    p = Platform(**fields)
    assert (p.device, p.target, p.n_gpus_per_node, p.world_size) == (device, target, gpus, world)
    assert (p.partition, p.mem_per_node, p.timeout_min) == (None, None, None)


def test_is_a_frozen_value():
    platform = Platform("job", "gpu", env={"A": 1})
    with pytest.raises(dataclasses.FrozenInstanceError):
        platform.n_nodes = 2
    copy = pickle.loads(pickle.dumps(platform))
    assert copy == platform == dataclasses.replace(platform)
    assert hash(copy) == hash(platform)
    assert (copy.name, copy.env) == ("job", {"A": "1"})


def test_replace_works_defaults_out_again():
    gpu = Platform(device="gpu")
    assert gpu.replace(n_gpus_per_node=4).world_size == 4
    assert gpu.replace(device="cpu").n_gpus_per_node == 0
    assert gpu.replace(accelerator="mps").device is Device.MPS
    assert Platform(device="slurm").replace(device="cpu").target == "local"
    assert Platform(device="slurm").replace(target="local").device is Device.GPU


@pytest.mark.parametrize(
    ("text", "gib"),
    [("64G", 64), ("64GB", 64), ("1.5 gib", 1.5), ("512M", 0.5), ("1T", 1024), ("8", 8)],
)
def test_memory_reads_back_in_gib(text, gib):
    assert Platform(mem_per_node=text).mem_per_node == gib


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("90", 90),
        ("3:00", 3),
        ("2:00:00", 120),
        ("1-12", 2160),
        ("1-12:30", 2190),
        ("1-12:00:00", 2160),
        ("90m", 90),
        ("1h 30min", 90),
        ("30s", 0.5),
    ],
)
def test_time_reads_back_in_minutes(text, minutes):
    assert Platform(timeout_min=text).timeout_min == minutes


@given(st.integers(0, 99), st.integers(0, 23), st.integers(1, 59))
def test_every_spelling_of_a_time_agrees(days, hours, minutes):
    spellings = [
        f"{days}-{hours}:{minutes}",
        f"{days * 24 + hours}:{minutes:02}:00",
        f"{days}d{hours}h{minutes}m",
    ]
    assert {Platform(timeout_min=s).timeout_min for s in spellings} == {
        days * 1440 + hours * 60 + minutes
    }


@given(
    st.sampled_from([field.name for field in dataclasses.fields(Platform)]),
    st.recursive(
        st.text("0123456789.:-dhmsGMB ²\n")
        | st.integers(-5, 70000)
        | st.floats()
        | st.booleans()
        | st.none(),
        lambda inner: (
            st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=2)
        ),
        max_leaves=4,
    ),
)
@pytest.mark.slow
def test_any_value_is_kept_or_refused_clearly(field, value):
    try:
        platform = Platform(**{field: value})
    except PlatformError as error:
        assert field in str(error).lower()
    else:
        assert platform.replace() == platform


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"n_nodes": -1}, "n_nodes must be a whole number, 1 or more, not -1"),
        ({"n_gpus_per_node": True}, "n_gpus_per_node must be a whole number"),
        ({"n_gpu_per_node": 1}, "Did you mean 'n_gpus_per_node'"),
        ({"device": "slrum"}, "Did you mean 'slurm'"),
        ({"device": "cuda"}, "Did you mean 'gpu'"),
        ({"device": "gpu", "n_gpus_per_node": 0}, "use device='cpu'"),
        ({"device": "cpu", "accelerator": "cuda"}, "contradicts"),
        ({"mem_per_node": "lots"}, "such as '64G'"),
        ({"timeout_min": 0}, "Leave it out"),
        ({"n_procs_per_node": 3, "ipc_groups": [[0, 1], [1, 2]]}, "overlap: rank 1"),
        ({"n_procs_per_node": 3, "ipc_groups": [[0, 1]]}, "leaves out rank 2"),
        ({"ipc_groups": [[0, 1]]}, "the world size is 1"),
        ({"partition": "a\nrm -rf x"}, "partition must be one line"),
        ({"slurm_additional_parameters": {"comment": "a\nb"}}, "['comment'] must be one line"),
        ({"slurm_additional_parameters": {"output": "x"}}, "Use console_logs"),
        ({"env": {"A B": "1"}}, "not a variable's name"),
        ({"env": {"RANK": "1"}}, "env cannot set RANK"),
        ({"retry": {"on": ["preemted"]}}, "Did you mean 'preempted'"),
    ],
)
def test_refusals_name_the_field_and_the_fix(fields, words):
    with pytest.raises(ValueError) as caught:
        Platform(**fields)
    assert isinstance(caught.value, DdpwError)
    assert words in str(caught.value)


def test_retry_takes_a_count_of_further_attempts():
    assert Platform(retry=2).retry == Retry(3)
    assert Retry(3, on="timeout").on == ("timeout",)


def test_requires_ipc_and_print(capsys):
    assert not Platform().requires_ipc
    assert not Platform(n_procs_per_node=2, ipc_groups=None).requires_ipc
    assert Platform(n_procs_per_node=2).requires_ipc
    Platform(device="slurm", partition="debug", n_nodes=3).print()
    shown = capsys.readouterr().out
    assert "debug" in shown and "3 ranks on 3 nodes" in shown


def test_flags_become_a_platform():
    parser = inject_platform_args(argparse.ArgumentParser(), exclude=["seed"])
    parser.add_argument("--seed", type=int)
    words = "--device slurm --n-nodes 2 --mem-per-node 16 --master-port 1234 --no-verbose --seed 5"
    p = Platform.from_args(parser.parse_args(words.split()))
    assert (p.device, p.n_nodes, p.mem_per_node, p.master_port) == (Device.SLURM, 2, 16, 1234)
    assert (p.verbose, p.seed) == (False, 1889)
    assert Platform.from_args(parser.parse_args([])) == Platform()
    with pytest.raises(KeyError, match="n_nodes"):
        inject_platform_args(argparse.ArgumentParser(), include=["nodes"])
