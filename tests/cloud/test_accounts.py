"""Which account is billed, and where its key may be."""

import pytest

from .stand_ins import stand_in

pytestmark = pytest.mark.slow


def test_connect_saves_only_a_reference_that_works_and_replaces_no_account_unasked(renter):
    cloud = renter.join("vastai")
    (config := renter.home / "config.toml").write_text("# mine\n")
    connect = ("ddpw", "cloud", "connect", "vastai", "--set", f"base_url={cloud.url}")
    wrong = renter.run(*connect, "--secret-ref", "env://WRONG", env={"WRONG": "x" * 20}, code=None)
    assert wrong.returncode and "key" in wrong.stderr and config.read_text() == "# mine\n"
    renter.run(*connect, "--secret-ref", cloud.table["secret_ref"])
    renter.run(*connect, "--set", "verified=false")
    assert renter.cloud("offers", "A100") and cloud.key not in (first := config.read_text())

    renter.env["OTHER"] = cloud.key
    assert "--replace" in renter.run(*connect, "--secret-ref", "env://OTHER", code=2).stderr
    assert config.read_text() == first and "verified" in first
    renter.run(*connect, "--secret-ref", "env://OTHER", "--replace")
    assert "env://OTHER" in config.read_text() and "verified" not in config.read_text()
    cloud.requests.clear()
    assert renter.json("targets")[-1]["free"] == "for rent; its key is found"
    del renter.env["OTHER"]
    row = renter.ddpw("targets").stdout.splitlines()[-1]
    assert row.split()[:2] == ["vastai", "cloud"] and "OTHER" in row and not cloud.requests


def test_a_credentials_name_bills_that_account_alone_and_its_key_is_in_no_snapshot(renter):
    own = renter.join("runpod")
    with stand_in("runpod", renter.root / "more") as lab:
        renter.write("conf/lab.txt", lab.key), renter.write("train.py", "print('trained')")
        table = lab.table | {"secret_ref": "file://conf/lab.txt"}
        lines = "".join(f"{key} = {value!r}\n" for key, value in table.items())
        renter.write("ddpw.toml", f"[credentials.lab]\n{lines}")
        renter.run("git", "init"), renter.run("git", "add", ".")
        own.fault("create", "funds", None)
        assert "no funds" in renter.ddpw("run", "--gpus", "1", "train.py", code=2).stderr
        assert not lab.requests
        flags = ("--target", "lab", "--gpus", "1", "train.py")
        assert "runpod (the account lab)" in renter.run("ddpw", "plan", *flags).stdout
        assert "from runpod (the account lab)" in renter.run("ddpw", "run", *flags).stderr
        assert [box["account"] for box in renter.cloud("cost")["boxes"]] == ["lab"]
        renter.run("ddpw", "run", "train.py")
        renter.ddpw("retry", "train", "--refresh")
        stored = [path for path in renter.home.rglob("*") if not path.is_symlink()]
        assert not [p for p in stored if p.is_file() and lab.key.encode() in p.read_bytes()]
