"""What a view shows of a long series."""

import math
import random
import tracemalloc

import pytest

from ddpw_hpc.control.monitor.metrics import sparkline
from ddpw_hpc.store import metric_outlines, metrics
from ddpw_hpc.store.folder import Attempt


def attempts(folder, count):
    stages = [Attempt(folder / f"attempt-{number}", number) for number in range(count)]
    for stage in stages:
        stage.path.mkdir()
    return stages


def append(stage, rank, rows):
    with open(metrics.path_of(stage.path, rank), "ab") as file:
        file.writelines(metrics.encode(step, 0, values) for step, values in rows)


def essence(series):
    finite = [value for _, value in series if math.isfinite(value)] or [0]
    first_nan = next((step for step, value in series if math.isnan(value)), None)
    return repr([series[0], series[-1], min(finite), max(finite), first_nan])


@pytest.mark.parametrize("seed", range(12))
def test_ends_extremes_and_nans_survive_resumes_and_any_order_of_arrival(tmp_path, seed):
    draw, stages, step = random.Random(seed), attempts(tmp_path, 3), 0
    for number in range(6):
        # Mostly the latest attempt grows, but an earlier one's lines may arrive late.
        stage = stages[number // 2] if draw.random() < 0.8 else draw.choice(stages)
        step = draw.choice([step, step, step - 1, max(step - 300, 0), step // 2, 0])
        rows = []
        for _ in range(draw.choice([3, 900, 2500])):
            spike = draw.choice([math.nan, 1e6 * draw.random()]) if draw.random() < 0.002 else 0
            rows.append((step := step + 1, {"loss": spike + draw.random()}))
            rows += [(step, {f"rare{draw.randrange(3)}": step})] * (draw.random() < 0.002)
        append(stage, draw.choice([0, 0, 1]), rows)
        whole, thinned = metrics.read(stages), metric_outlines.logged(stages)
        assert thinned.keys() == whole.keys()
        for name, series in whole.items():
            assert essence(thinned[name]) == essence(series)
            assert {*map(repr, thinned[name])} <= {*map(repr, series)}


def test_a_spike_just_before_the_step_of_a_resume_is_kept(tmp_path):
    first, second = stages = attempts(tmp_path, 2)
    append(first, 0, ((n, {"loss": {5000: 50, 5002: 99}.get(n, 1)}) for n in range(9000)))
    assert (5002, 99) in metric_outlines.logged(stages)["loss"]
    append(second, 0, [(5001, {"loss": 2})])
    loss = metric_outlines.logged(stages)["loss"]
    assert loss[-2:] == [(5000, 50), (5001, 2)] and sparkline(loss) == "▁" * 23 + "█"


@pytest.mark.slow
def test_every_view_has_a_rare_name_and_a_nan_and_memory_stays_bounded(here):
    job = here.submit("--", "true")
    here.wait(job)
    stage = Attempt(here.home / f"jobs/{job}/launch-0/attempt-0", 0)
    odd, rare = {31_337: math.nan, 77_777: 1e3}, {97_500: {"top1": 9}}
    append(stage, 0, ((n, {"loss": odd.get(n, 1 / (n + 1))}) for n in range(100_000)))
    append(stage, 1, ((n, {"loss": 5} | rare.get(n, {})) for n in range(99_000)))
    status = here.json("status", job)
    assert status["metrics"]["top1"] == {"step": 97_500, "value": 9}
    for shown in (status["explanation"], here.ddpw("top", "--once").stdout):
        (line,) = (line for line in shown.splitlines() if "loss: 1e-05 at step 99999" in line)
        assert line.count("!") == line.count("█") == 1
    assert len(metric_outlines.logged([stage])["loss"]) < 800
    append(stage, 0, ((n, {"loss": n}) for n in range(100_000, 130_000)))
    tracemalloc.start()
    assert metric_outlines.logged([stage])["loss"][-1] == (129_999, 129_999)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 500_000  # The new points alone would take 3 MB.
