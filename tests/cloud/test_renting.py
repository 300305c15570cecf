"""Jobs on rented boxes. The providers are stand-ins; their boxes are real sshds."""

import os

import pytest

from ..sandbox import AWKWARD

TRAIN = """
    import os, sys
    print("training", sys.argv[1:], os.environ["WORLD_SIZE"], os.environ.get("WANDB_PROJECT"))
    print("keys:", [name for name in os.environ if name.endswith("STAND_IN_KEY")])
    open("model.txt", "w").write("weights")
"""


@pytest.mark.slow
def test_configure_run_logs_and_kill_all(renter):
    cloud = renter.join("runpod")
    (renter.home / "config.toml").unlink()
    renter.write("train.py", TRAIN)
    renter.env["WANDB_API_KEY"] = "a-key-for-tracking"
    state, weights, killed, local = renter.python(f"""
        configure(
            registry={{
                "credentials": [{{"cred_id": "runpod-1", **{cloud.table}}}],
                "tracking": {{"wandb": {{"secret_ref": "env://WANDB_API_KEY", "project": "p"}}}},
            }},
            use=["runpod-1"],
        )
        task = {{"entrypoint": "train.py", "args": ["--epochs", {AWKWARD!r}]}}
        job = run(task=task, provider="runpod", gpus="A100:4", price_cap=2.50, stream_logs=False)
        gpu.logs(job.id)
        out(job.state); out((job.output_dir / "model.txt").read_text()); out(gpu.kill_all())
        out(run(task=task, provider="local", price_cap=2.50).state)
    """)
    assert [state, weights, killed, local] == ["completed", "weights", [], "completed"]
    assert f"[rank 3] training {['--epochs', AWKWARD]} 4 p\n[rank 3] keys: []" in renter.last.stdout
    renter.assert_clean(1)
    (box,) = (totals := renter.cloud("cost"))["boxes"]
    assert box["state"] == "deleted" and box["rate"] <= 2.5 and totals["running"] == 0
    assert totals["spent"] == pytest.approx(box["rate"] * box["seconds"] / 3600)
    assert f"Box {box['name']} (runpod, 4 x " in renter.ddpw("status", box["job"]).stdout
    (lease,) = renter.home.glob("leases/*")
    assert "ssh-" in (lease / "known_hosts").read_text() and not (lease / "key").exists()


@pytest.mark.parametrize("provider", ["runpod", "vastai", "gcp", "colab"])
@pytest.mark.slow
def test_a_job_has_its_images_variables_and_its_failure_comes_back(renter, provider):
    renter.join(provider)
    error = renter.python("""
        def task():
            print("on", context().device, os.environ["IMAGE_PYTHON"], os.environ["IMAGE_SAYS"])
            print("private:", [n for n in os.environ if n.endswith(("API_KEY", "BOOT", "_ADDR"))])
            raise KeyError("lost")
        if __name__ == "__main__": failure(remote(task, platform=P(gpu_type="A100")).start)
    """)
    assert error["cause"] == "KeyError('lost')"
    assert f"on cuda:0 yes {AWKWARD}\nprivate: ['MASTER_ADDR']" in renter.last.stdout
    renter.assert_clean(1)


@pytest.mark.slow
def test_cloud_takes_the_cheapest_offer_and_only_when_it_is_named(renter):
    runpod, vast = renter.join("runpod"), renter.join("vastai")
    runpod.reprice(10)
    renter.join("colab")
    offers = renter.cloud("offers", "A100:1")
    prices = [offer["price"] for offer in offers]
    assert offers[0]["provider"] == "vastai" and prices == [*sorted(prices[:-1]), None]
    flags = ("--gpus", "A100:1", "--price-cap", "50")
    plan = renter.json("plan", "--target", "cloud", *flags)
    assert [(row["target"], row["chosen"], row["price"]) for row in plan[:1]] == [
        ("vastai", True, prices[0])
    ]
    assert "price is not known" in plan[-1]["reason"]
    renter.run("ddpw", "run", "--target", "remote", *flags, "--", "true", code=2)
    fallback = ("--set", "fallback_targets=cloud", "--", "true")
    renter.run("ddpw", "run", *fallback)
    assert not vast.created
    renter.run("ddpw", "run", *flags, *fallback, env={"CUDA_VISIBLE_DEVICES": ""})
    assert vast.created
    renter.assert_clean(1)


def test_what_cannot_be_safe_is_refused_before_anything_is_rented(renter):
    cloud, _ = renter.join("runpod"), renter.join("colab")
    variable = cloud.table["secret_ref"].removeprefix("env://")
    assert "add --detach" in renter.ddpw("submit", "--gpus", "1", "--", "true", code=2).stderr
    errors = renter.python(f"""
        def refused(**options): failure(lambda: run("true", **dict(provider="runpod") | options))
        refused(gpus="A100:4", price_cap=0.5)
        refused(gpus=1, detach=True)
        refused(gpus=1, nodes=2, detach=True, budget=5)
        refused(gpus=1, provider="colab", timeout_min="12h")
        refused(gpus=1, secrets=[{variable!r}])
        refused(gpus=1, env=dict(COPY=os.environ[{variable!r}]))
        refused(gpus="Z9000:1")
        refused(gpus=1, provider="vastai")
        refused(price_cap=float("nan"))
        refused(provisioning=dict(imag="x"))
        failure(lambda: run(dict(entrypiont="x")))
        failure(lambda: configure(use=["runpdo"]))
        failure(lambda: configure(dict(credentials=[dict(provider="runpod", secret_ref="k3y")])))
    """)
    expected = [
        "an hour, above the price_cap of $0.50",
        "needs a time limit or a budget",
        "it cannot delete itself, so its job cannot be detached",
        "taken back after 12 h, which leaves time for a limit of 11 h 30 min",
        *["would travel to the box"] * 2,
        "Z9000",
        "ddpw cloud connect vastai",
        "a positive number of dollars",
        "Did you mean 'image'",
        "Did you mean 'entrypoint'",
        "Did you mean 'runpod'",
        "never the secret itself",
    ]
    for error, text in zip(errors, expected, strict=True):
        assert text in error["text"] and "k3y" not in error["text"]
    assert not renter.jobs()
    renter.assert_clean(0)


@pytest.mark.slow
def test_a_sweeps_boxes_share_the_cap_and_each_goes_when_it_is_done(renter):
    cloud = renter.join("runpod")
    price = renter.cloud("offers", "A100:1")[0]["price"]
    values = renter.python(f"""
        def trial(n):
            while n == 3 and not list(Path({str(renter.home)!r}).glob("leases/*/end.json")):
                time.sleep(0.2)
            return [n * n, os.environ["HOME"]]
        if __name__ == "__main__":
            rented = remote(trial, platform=P(gpu_type="A100", price_cap={2.1 * price}))
            out(rented.map(range(4), parallelism=3))
    """)
    assert [square for square, _ in values] == [0, 1, 4, 9]
    assert {home for _, home in values} == {str(homes[0]) for homes in cloud.homes.values()}
    assert "the sweep has 2 of 3 boxes" in renter.last.stderr
    renter.assert_clean(2)


@pytest.mark.slow
def test_several_nodes_stay_inside_one_provider_or_are_refused(renter):
    renter.join("runpod"), renter.join("colab")
    ranks, refusal = renter.python("""
        import socket
        def task():
            master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
            return [context().global_rank, master, os.environ["HOME"]]
        if __name__ == "__main__":
            both = remote(task, platform=P(gpu_type="A100", n_nodes=2))
            out(both.submit().results())
            failure(both.options(target="colab").run)
    """)
    assert [rank[0] for rank in ranks] == [0, 1] and "node" in refusal["reasons"]["colab"]
    assert "billed until your next cloud command" in renter.last.stderr
    assert ranks[0][1] == ranks[1][1] and ranks[0][2] != ranks[1][2]
    renter.assert_clean(1)


@pytest.mark.slow
def test_an_idle_box_serves_the_next_job_and_then_times_out(renter):
    renter.join("runpod")
    first, second = renter.python("""
        def task(): return os.environ["HOME"]
        if __name__ == "__main__":
            kept = P(n_gpus_per_node=1, provisioning={"release": "on_idle"}, idle_timeout=8)
            for _ in range(2): out(remote(task, platform=kept).run())
            while not list(Path(os.environ["DDPW_HOME"]).glob("leases/*/end.json")): time.sleep(0.2)
    """)
    assert first == second and "is deleted (it was idle)" in renter.last.stderr
    renter.assert_clean(1)


@pytest.mark.slow
def test_a_retry_goes_on_from_its_checkpoints_on_a_new_box(renter):
    renter.join("runpod")
    script = 'cd "$DDPW_CHECKPOINT_DIR"; cat a/b || { mkdir a; echo saved >a/b; exit 3; }'
    renter.ddpw("run", "--gpus", "1", "--name", "twice", "--", "sh", "-c", script, code=3)
    renter.ddpw("retry", "twice")
    assert renter.ddpw("logs", "twice").stdout == "saved\n"
    renter.ddpw("clean", "--older-than", "0", "--yes")
    assert not renter.jobs() and len(renter.cloud("cost")["boxes"]) == 2
    renter.assert_clean(2)


@pytest.mark.live
def test_a_real_provider_runs_a_job_and_deletes_its_box(here):
    """It spends up to 25 cents of the account in your own configuration."""
    home = os.environ.get("DDPW_HOME", os.path.expanduser("~/.ddpw"))
    here.env["DDPW_HOME"], here.target = home, os.environ["DDPW_LIVE_TARGET"]
    limits = ("--price-cap", "1", "--budget", "0.25") * (here.target != "colab")
    shown = here.ddpw("run", "--gpus", "1", "--time", "5m", *limits, "--", "nvidia-smi", "-L")
    assert "GPU 0" in shown.stdout and "is deleted" in shown.stderr
