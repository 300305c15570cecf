"""Slurm's text output. The lab has two releases; these stand-ins cover 20.11 to 25.11.

They are written from Slurm's manuals and source, not captured. Both spellings of an exit code are
read whatever the release.
"""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddpw_hpc import Platform
from ddpw_hpc.lifecycle.verdict import logged_interruption
from ddpw_hpc.targets.slurm import holdings, states


@pytest.mark.parametrize(
    ("release", "text", "state", "final", "code"),
    [
        (
            "20.11",
            "7|N/A|FAILED|768|2021-03-01T10:00:00|NonZeroExitCode|/j/batch.sh|",
            "FAILED",
            True,
            3,
        ),
        (
            "20.11",
            "7|N/A|CONFIGURING|0|2021-03-01T10:00:00|None|/j/batch.sh|",
            "CONFIGURING",
            False,
            0,
        ),
        (
            "21.08",
            "CLUSTER: far\n7|0-3%2|PENDING|0|N/A|JobArrayTaskLimit|/j/batch.sh|",
            "PENDING",
            False,
            0,
        ),
        (
            "22.05",
            "7|N/A|COMPLETING|15|2023-01-01T10:00:00|TimeLimit|/j/batch.sh|",
            "COMPLETING",
            False,
            0,
        ),
        (
            "23.02",
            "7   |N/A |SUSPENDED |0 |2023-06-01T10:00:00|None|/j/batch.sh |",
            "SUSPENDED",
            False,
            0,
        ),
        (
            "23.11",
            "7|N/A|OUT_OF_MEMORY|0:125|2024-01-01T10:00:00|OutOfMemory|/j/batch.sh|",
            "OUT_OF_MEMORY",
            True,
            0,
        ),
        (
            "24.05",
            "7|N/A|FAILED|74:0|2024-07-01T10:00:00|NonZeroExitCode|/j/batch.sh|",
            "FAILED",
            True,
            74,
        ),
        ("24.11", "7|N/A|REQUEUE_HOLD|0:0|N/A|JobHeldUser|/j/batch.sh|", "REQUEUE_HOLD", False, 0),
        (
            "25.05",
            "7|N/A|STAGE_OUT|0:0|2025-07-01T10:00:00|None|/j/batch.sh|",
            "STAGE_OUT",
            False,
            0,
        ),
        ("25.11", "7|N/A|EXPEDITING|0:0|N/A|None|/j/batch.sh|", "EXPEDITING", False, 0),
        ("later", "7|N/A|HIBERNATING|0:0|N/A|None|/j/batch.sh|", "HIBERNATING", False, 0),
    ],
)
def test_squeue(release, text, state, final, code):
    (row,) = states.parse_squeue(text + "\n")
    assert (row.id, row.state, row.is_final, row.exit_code, row.command) == (
        "7",
        state,
        final,
        code,
        "/j/batch.sh",
    )


def test_sacct():
    text = (
        "7|CANCELLED by "
        "1000|0:15\n7.batch|FAILED|1:0\n8_[2-9%4]|CANCELLED+|0:0\n8_1|NODE_FAIL|1:0\n9|REQUEUED|0:0\n"
    )
    rows = [(row.id, row.state, row.is_final) for row in states.parse_sacct(text)]
    assert rows == [
        ("7", "CANCELLED", True),
        ("8", "CANCELLED", True),
        ("8", "NODE_FAIL", True),
        ("9", "REQUEUED", False),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("12\n", ("12", None)),
        ("sbatch: 3 of 5 GPUs\n12;far\nbye\n", ("12", "far")),
        ("Submitted batch job 12 on cluster far\n", ("12", "far")),
        ("error 12\n", None),
    ],
)
def test_sbatch(text, expected):
    assert states.parse_submission(text) == expected


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("ReqNodeNotAvail, UnavailableNodes:n[1-2]", "down, drained or reserved"),
        ("QOSMaxWallDurationPerJobLimit", "more than one job may have"),
        ("AssocGrpGRES", "when other jobs end"),
        ("launch failed requeued held", "on hold"),
        ("SomethingNew", "Slurm's reason: SomethingNew"),
    ],
)
def test_reasons_for_waiting(reason, words):
    (row,) = states.parse_squeue(f"7|N/A|PENDING|0|2026-01-02T03:04:05|{reason}|/j|")
    assert words in states.why_waiting(row) and "2026-01-02 03:04:05" in states.why_waiting(row)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2021-01-01T00:00:00 ***", "cancelled"),
        (
            "[2025-07-01T00:00:00.001] error: *** JOB 7 ON n1 CANCELLED AT "
            "2025-07-01T00:00:00 DUE to SIGNAL Terminated ***",
            "cancelled",
        ),
        ("*** JOB 7 ON n1 CANCELLED AT 2024-01-01T00:00:00 DUE TO TIME LIMIT ***", "timeout"),
        ("*** JOB 7 ON n1 CANCELLED AT 2024-01-01T00:00:00 DUE TO PREEMPTION ***", "preempted"),
        ("*** JOB 7 ON n1 CANCELLED AT 2024-01-01T00:00:00 DUE TO JOB REQUEUE ***", "requeued"),
        ("*** STEP 7.0 ON n1 CANCELLED AT 2024-01-01T00:00:00 ***", None),
    ],
)
def test_batch_log(line, kind):
    found = logged_interruption(line, Platform())
    assert (found and found.kind) == kind


@given(st.text("0123456789|:;_. \nPENDIG²"))
def test_no_text_breaks_a_parser_or_reads_as_final(text):
    rows = states.parse_squeue(text) + states.parse_sacct(text)
    assert all(row.id.isascii() and not row.is_final for row in rows)
    assert states.parse_submission(text) is None or states.parse_submission(text)[0] in text


@given(
    st.text("ab/|. ", min_size=1).map(lambda text: f"/{text}/batch.sh"),
    st.sampled_from(sorted(states.FINAL)),
)
def test_a_scripts_path_may_hold_the_separator(path, state):
    (row,) = states.parse_squeue(f"7|N/A|{state}|0|N/A|None|{path}|\n")
    assert row.command == path and row.is_final


@given(st.lists(st.tuples(st.integers(1, 12), st.integers(1, 64), st.integers(0, 8)), min_size=1))
def test_what_a_job_holds_is_read_for_each_node(groups):
    text = "JobId=70 JobName=x\n     Nodes=other CPU_IDs=0 Mem=1 GRES=\nJobId=7 JobName=Nodes=y\n"
    for nodes, cpus, count in groups:
        gres = f"gpu:1g.5gb:{count}(IDX:0,2-{count}),nic:1" if count else "(null)"
        text += f"     Nodes=a,r[1,3]n[01-{nodes:02}] CPU_IDs=1-{cpus} Mem=9 GRES={gres}\n"
    expected = [(cpus, count) for nodes, cpus, count in groups for _ in range(1 + 2 * nodes)]
    assert [(node.cpus, node.gpu_count()) for node in holdings.parse(text, "7", [])] == expected


@pytest.mark.parametrize(
    ("gres", "count", "part"),
    [("gpu(CNT:2)", 2, None), ("gpu:2(IDX:0-1)", 2, None), ("shard:a100:2(0/8,2/8)", 0, "shard")],
)
def test_how_held_gpus_are_spelt(gres, count, part):
    (node,) = holdings.parse(f"JobId=7 \n  Nodes=n1 CPU_IDs=0-3 Mem=9 GRES={gres}\n", "7", [2])
    assert (node.cpus, node.gpu_count(), node.gpu_part) == (2, count, part)
