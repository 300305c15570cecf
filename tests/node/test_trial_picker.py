"""Workers share a sweep's trials out among themselves with few lost races."""

import time

import pytest

from ddpw_hpc.node.agent.trial_picker import TrialPicker
from ddpw_hpc.store import records
from ddpw_hpc.store.folder import JobFolder
from ddpw_hpc.store.schema import Code, Manifest, SweepPlan, Try
from ddpw_hpc.store.trials import BUCKET, Trials


def share_out(folder, count, workers, between_rounds=lambda: None):
    """Let all workers choose before any claims, which is the worst case. Return wins and losses."""
    plan = SweepPlan(count, workers, pack=True)
    manifest = Manifest("id", "name", 0, "remote", {}, [], "/", "python", "", Code(), sweep=plan)
    records.write(folder / "job.json", manifest)
    views = [Trials(JobFolder(folder), 0) for _ in range(workers)]
    pickers = [TrialPicker(view, workers) for view in views]
    turns, won, lost = list(map(iter, pickers)), [], 0
    while any(choices := [next(turn, None) for turn in turns]):
        for view, picker, choice in zip(views, pickers, choices, strict=True):
            if choice and view.claim(choice[0], Try(0, 0, "worker", 0.0, alone=False)):
                won.append(choice[0])
            elif choice:
                picker.lost_race()
                lost += 1
        between_rounds()
    return won, lost


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


@pytest.mark.slow
def test_many_workers_claim_each_trial_once_and_seldom_lose_a_race(tmp_path, clock):
    count = BUCKET + 50
    won, lost = share_out(tmp_path, count, 20)
    assert sorted(won) == list(range(count))
    assert lost < count  # If all wanted the first free trial, 19 would lose for each.


def test_a_lone_worker_keeps_the_order(tmp_path):
    assert share_out(tmp_path, 30, 1) == (list(range(30)), 0)


def test_long_trials_start_in_order(tmp_path, clock):
    def take_a_minute():
        clock[0] += 60

    assert share_out(tmp_path, 30, 4, take_a_minute)[0] == list(range(30))
