"""Each provider's adapter against its stand-in."""

import dataclasses
import fcntl
import logging
import shutil
import socket
import threading
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddpw_hpc.spec.credential import PROVIDERS, from_table
from ddpw_hpc.spec.errors import ProviderError
from ddpw_hpc.targets.cloud.protocol import (
    FAILED,
    STARTING,
    Need,
    NoAnswerError,
    Offer,
    OfferGoneError,
)
from ddpw_hpc.targets.cloud.providers import (
    boot,
    cards,
    colab_command,
    gcp_prices,
    gcp_shapes,
    gcp_tokens,
    http,
)

from ..sandbox import AWKWARD, eventually
from .stand_ins import gcp_stock

PRICED = ("runpod", "vastai", "gcp")
every_provider = pytest.mark.parametrize("provider", PROVIDERS)
# It leaves a detached process, which holds a lock for as long as it lives.
STARTUP = f"""\
cat > "$HOME/booted" <<'DDPW'
{AWKWARD}
DDPW
setsid flock "$HOME/alive" sh -c ': > "$HOME/locked"; exec sleep 999' >/dev/null 2>&1 &
""".ljust(1999, "#")


def is_alive(home):
    with open(home / "alive") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@every_provider
def test_a_box_boots_takes_our_key_and_ends_itself(account, provider, caplog):
    caplog.set_level(logging.DEBUG)
    mine, gpus = account(provider), 1 if provider == "colab" else 4
    order, box = mine.rent(need=Need(gpus, "A100"), startup=STARTUP)
    cloud, (node,), (home,) = mine.cloud, box.nodes, mine.cloud.homes["ddpw-one"]
    assert (home / "booted").read_text() == AWKWARD + "\n"
    eventually((home / "locked").exists)
    assert is_alive(home) and cloud.running() == cloud.created == ["ddpw-one"]
    assert [(found.id, found.name) for found in mine.api.boxes()] == [(box.id, "ddpw-one")]
    rate = pytest.approx(order.offer.price, abs=0.01) if provider in ("runpod", "vastai") else None
    assert box.rate == rate

    seen = mine.ssh(node, "command -v poweroff sudo; env; pwd").stdout
    assert seen.splitlines()[:2] == [f"{home.parent}/bin/{name}" for name in ("poweroff", "sudo")]
    assert f"RENTED_GPUS={gpus}:" in seen and seen.endswith(f"{home}\n")
    stored = "".join(path.read_text() for path in home.rglob("*") if path.is_file())
    asked = str([(request.path, request.query, request.body) for request in cloud.requests])
    assert cloud.key not in seen + stored + asked + caplog.text

    mine.ssh(node, mine.api.self_destruct)
    if provider == "gcp":  # It can only stop, and then its deadline no longer holds.
        eventually(cloud.stopped)
        cloud.advance(7200)
        assert mine.api.box(box.id, order).state == FAILED
        mine.api.destroy(box.id)
    assert cloud.running() == mine.api.boxes() == [] and not is_alive(home)
    assert mine.api.box(box.id, order) is None
    mine.api.destroy(box.id)


@pytest.mark.parametrize("provider", ["runpod", "vastai", "colab"])
def test_the_boot_script_can_end_a_box_that_has_no_curl(account, provider, tmp_path):
    mine = account(provider)
    (tmp_path / "few").mkdir()
    (tmp_path / "few/sh").symlink_to(shutil.which("sh"))
    ending = f'PATH="$HOME/../bin:{tmp_path}/few" {mine.api.self_destruct}'
    order = mine.order(startup=f'(until [ -e "$HOME/go" ]; do sleep 0.05; done; {ending}) &')
    mine.api.box(mine.api.create(order), order)
    (mine.cloud.homes[order.name][0] / "go").touch()
    eventually(lambda: not mine.cloud.running())
    assert mine.sent("self_destruct")[-1].status == 200 and not mine.sent("destroy")


@pytest.mark.parametrize("provider", PRICED)
def test_offers_fit_and_are_priced_for_the_whole_box(account, provider):
    mine = account(provider)

    def kinds(*need, **more):
        return [offer.gpu_type for offer in mine.api.offers(Need(*need, seconds=86400, **more))]

    cheap, dear = mine.api.offers(Need(4, "A100"))
    assert 2 < cheap.price < 2.5 < dear.price < 7 and cheap.id != dear.id and cheap.gpus == 4
    large = kinds(4, "a100-80gb")
    assert large and all("A100" in kind and kind.endswith("80GB") for kind in large)
    assert large == kinds(4, "NVIDIA A100 80G") == kinds(4, "A100", gpu_memory_gb=41)
    assert kinds(1, "A1") == kinds(1, "a100-20gb") == kinds(64, "A100") == []
    assert "A100" not in kinds(1)[0] + "".join(kinds(1, "a10"))
    if provider != "gcp":
        assert kinds(1, "RTX4090") == kinds(1, "4090") == ["RTX 4090 24GB"]
        assert kinds(8, "h100") == ["H100 SXM 80GB"]
        mine.refusal(ProviderError, "only used for machines with GPUs", mine.api.offers, Need(0))
    assert mine.api.offers(Need(4, "A100", disk_gb=400))[0].price > cheap.price
    mine.cloud.reprice(2)
    assert mine.api.offers(Need(4, "A100"))[0].price == pytest.approx(2 * cheap.price, abs=0.01)


@every_provider
def test_lists_follow_pages_and_leave_out_other_names(account, provider):
    mine = account(provider)
    names = [f"ddpw-{number}" for number in range(5)]
    mine.cloud.fault("create", "never_boots", times=None)
    order = mine.order()
    for name in names:
        mine.cloud.add_stranger(f"theirs-{name}")
        box_id = mine.api.create(dataclasses.replace(order, name=name))
    assert [box.name for box in mine.api.boxes()] == names
    assert {mine.api.box(box_id, order).state for _ in range(3)} == {STARTING}
    mine.cloud.kill(names[-1])
    mine.api.destroy(box_id)
    assert mine.api.box(box_id, order) is None
    for box in mine.api.boxes():
        mine.api.destroy(box.id)
    assert mine.cloud.running() == [f"theirs-{name}" for name in names]


@every_provider
def test_a_refused_create_names_its_cause(account, provider):
    mine = account(provider)
    order = mine.order()
    for kind, error, words in [
        ("gone", OfferGoneError, "no capacity for 1 x A100"),
        ("quota", OfferGoneError, "no quota"),
        ("funds", ProviderError, "no funds"),
        ("key", ProviderError, "key"),
        ("429", ProviderError, "rate limit"),
    ]:
        mine.cloud.fault("create", kind, times=None)
        mine.refusal(error, words, mine.api.create, order)
        mine.cloud.mend()
    assert mine.cloud.created == []
    mine.cloud.fault("create", "429", times=2)
    mine.cloud.fault("create", "dearer")
    box = mine.api.box(mine.api.create(order), order)
    assert mine.cloud.created == [order.name]
    assert box.rate is None or box.rate == pytest.approx(3 * order.offer.price, abs=0.05)


@every_provider
def test_a_create_without_an_answer_is_never_sent_again(account, provider):
    mine = account(provider)
    order, impatient = mine.order(), mine.adapter(request_timeout=0.1)
    kinds = ["500", "lost"] + ["garbled", "hang"] * (provider != "colab")
    for count, kind in enumerate(kinds, 1):
        mine.cloud.fault("create", kind)
        create = impatient.create if kind == "hang" else mine.api.create
        mine.refusal(NoAnswerError, ".", create, dataclasses.replace(order, name=f"ddpw-{kind}"))
        eventually(lambda count=count: len(mine.sent("create")) >= count)
        assert len(mine.sent("create")) == count
    made = [f"ddpw-{kind}" for kind in kinds[1:]]
    assert [box.name for box in mine.api.boxes()] == mine.cloud.created == made


@every_provider
def test_other_requests_are_repeated_and_a_failure_never_passes_for_gone(account, provider):
    mine = account(provider)
    mine.cloud.fault("create", "never_boots")
    order = mine.order()
    box_id = mine.api.create(order)
    for step, call in {
        "offers": lambda: mine.api.offers(order.need),
        "status": lambda: mine.api.box(box_id, order),
        "list": mine.api.boxes,
    }.items():
        mine.cloud.fault(step, "429")
        mine.cloud.fault(step, "lost")
        assert call()
        for kind, error, words in [
            ("500", NoAnswerError, "failed"),
            ("garbled", NoAnswerError, "not understood"),
            ("key", ProviderError, "key"),
        ]:
            mine.cloud.fault(step, kind, times=None)
            mine.refusal(error, words, call)
            mine.cloud.mend()
    for kind in ("refused", "key"):
        mine.cloud.fault("destroy", kind, times=None)
        with pytest.raises(ProviderError, match=r"delete a box|key"):
            mine.api.destroy(box_id)
        mine.cloud.mend()
    mine.cloud.fault("destroy", "ignored")
    mine.api.destroy(box_id)
    assert mine.api.box(box_id, order)
    mine.cloud.fault("destroy", "500")
    mine.cloud.fault("destroy", "lost")
    mine.api.destroy(box_id)
    assert mine.cloud.running() == []


@pytest.mark.parametrize("provider", ["runpod", "gcp"])
def test_several_nodes_are_one_box(account, provider):
    mine = account(provider)
    order, box = mine.rent(need=Need(2, "A100", nodes=3))
    alone, surcharge = mine.order(need=Need(2, "A100")).offer, 1.5 if provider == "runpod" else 1
    assert order.offer.price == pytest.approx(3 * surcharge * alone.price, 0.01)
    homes = [mine.ssh(node, "pwd").stdout.strip() for node in box.nodes]
    assert homes == list(map(str, mine.cloud.homes[order.name]))
    assert all(node.private_address.startswith("127.") for node in box.nodes)
    if provider == "runpod":
        assert box.rate == pytest.approx(4.95) and box.env == {"NCCL_SOCKET_IFNAME": "ens1"}
        assert box.nodes[0].private_address == "127.0.0.1"
    assert [(found.id, found.name) for found in mine.api.boxes()] == [(box.id, order.name)]
    if provider == "gcp":
        mine.cloud.fault("destroy", "refused")
        mine.refusal(ProviderError, "refused to delete", mine.api.destroy, box.id)
        assert mine.api.box(box.id, order).detail == "1 of 3 nodes exist"
    mine.api.destroy(box.id)
    assert mine.cloud.running() == [] and mine.api.box(box.id, order) is None


@pytest.mark.parametrize("provider", ["vastai", "colab"])
def test_several_nodes_are_refused_elsewhere(account, provider):
    mine = account(provider)
    mine.refusal(ProviderError, "cannot join 2 nodes", mine.api.offers, Need(1, nodes=2))
    assert mine.cloud.requests == []


@pytest.mark.parametrize("provider", PRICED)
def test_a_key_goes_nowhere_it_should_not(account, provider, monkeypatch):
    mine = account(provider)
    variable = mine.cloud.table["secret_ref"].removeprefix("env://")
    mine.refusal(ProviderError, "https://", lambda: mine.adapter(base_url="http://box.invalid"))
    for value in ("", f"{mine.cloud.key}\nmore", f"{mine.cloud.key}é"):
        monkeypatch.setenv(variable, value)
        mine.refusal(ProviderError, f"env://{variable} is not valid", mine.api.boxes)
    monkeypatch.delenv(variable)
    mine.refusal(ProviderError, "it is not set", mine.api.boxes)
    assert mine.cloud.requests == []
    monkeypatch.setenv(variable, "wrong")
    mine.refusal(ProviderError, f"env://{variable} is not valid", mine.api.boxes)
    monkeypatch.setenv(variable, f" {mine.cloud.key}\n")
    order, astray = mine.order(), mine.adapter(base_url=f"{mine.cloud.url}/elsewhere")
    mine.refusal(ProviderError, "HTTP 404", astray.box, mine.api.create(order), order)


def test_waits_follow_retry_after_and_the_least_intervals(account, monkeypatch):
    waits = []
    clock = SimpleNamespace(sleep=waits.append, monotonic=lambda: 0.0, time=lambda: 0.0)
    monkeypatch.setattr(http, "time", clock)
    mine = account("runpod")
    mine.cloud.retry_after = 12
    mine.cloud.fault("list", "429", times=2)
    assert mine.api.boxes() == [] and waits == [12, 12]
    mine.cloud.retry_after = 3600
    mine.cloud.fault("list", "429")
    mine.refusal(ProviderError, "Try again in 3600 s", mine.api.boxes)
    with socket.socket() as deaf:  # Nothing can have been sent, so nothing was created.
        deaf.bind(("127.0.0.1", 0))
        cut_off = mine.adapter(base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}")
        mine.refusal(ProviderError, "did not answer", cut_off.create, mine.order())
    assert len(waits) == 2 + http.TRIES - 1

    waits.clear()
    paced = account("vastai").adapter(poll_interval=3)
    for _ in range(3):
        paced.destroy("1")
    assert waits == [3, 6]


def test_runpods_clouds_floors_and_other_images(account):
    mine = account("runpod")
    offers = mine.adapter(cloud="any").offers(Need(1, "A100"))
    assert [offer.region.split()[0] for offer in offers] == ["community", "secure", "secure"]
    community = mine.adapter(cloud="community")
    mine.refusal(ProviderError, "only in its secure cloud", community.offers, Need(1, nodes=2))
    amd = mine.order(need=Need(1, vendor="rocm"))
    assert amd.offer.gpu_type == "MI300X 192GB"
    mine.refusal(ProviderError, "Name one for ROCm", mine.api.create, amd)
    _, box = mine.rent(need=Need(2, "A100", cpus=9, memory_gb=64), image="pytorch/pytorch")
    gpu = mine.sent("create")[0].body["gpu"]
    assert (gpu["minVcpuCountPerGpu"], gpu["minRamPerGpu"]) == (5, 32)
    assert mine.ssh(box.nodes[0], "echo in").stdout == "in\n"


def test_a_slice_of_a_gpu_is_offered_only_to_those_who_name_it(account):
    mine = account("runpod")
    whole, part = "RTX PRO 6000 96GB", "PRO 6000 MIG 24GB"
    for asked, expected in {
        "RTX PRO 6000": [whole],
        "rtx-pro-6000-96gb": [whole],
        "RTX PRO 6000 MIG": [part],
        "RTX PRO 6000 24GB": [part],
        "RTX PRO 6000 MIG 1g.24gb": [part],
    }.items():
        assert [offer.gpu_type for offer in mine.api.offers(Need(1, asked))] == expected, asked
    mine.cloud.fault("prices", "denied")
    assert {offer.price for offer in mine.api.offers(Need(1, nodes=2))} == {None}


def test_vastais_hosts_must_be_sound_and_stay_for_the_lease(account):
    mine, need = account("vastai"), Need(1, "4090", seconds=86400)
    assert [offer.id for offer in mine.api.offers(need)] == ["401"]
    lenient = mine.adapter(min_reliability="0.5", min_cuda=11)
    assert [offer.id for offer in lenient.offers(need)] == ["9000", "9004", "401"]
    assert mine.api.offers(Need(1, "4090", seconds=3600))[0].longest == 7200


def test_vastais_filters_and_search_quota(account):
    mine = account("vastai")
    assert len(mine.adapter(verified=False).offers(Need(4, "A100"))) == 3
    assert mine.api.offers(Need(1, cpus=9)) == mine.api.offers(Need(1, memory_gb=100)) == []
    order, box = mine.rent()
    assert mine.adapter(poll_interval=0.002).box(box.id, order) == box
    assert len(mine.sent("attach")) == 2
    sold = dataclasses.replace(order, offer=dataclasses.replace(order.offer, id="9"))
    mine.refusal(OfferGoneError, "no capacity", mine.api.create, sold)
    mine.cloud.fault("offers", "quota")
    mine.refusal(ProviderError, "until midnight UTC", mine.api.offers, Need(1))


def test_gcps_deadline_shapes_and_unknown_prices(account):
    mine = account("gcp")
    plain = mine.order("ddpw-plain", Need(0, cpus=3), lifetime=600)
    assert (plain.offer.gpus, plain.offer.details["machine"]) == (0, "e2-standard-8")
    assert plain.offer.price == round(8 * 0.004 + 32 * 0.0005 + 100 * 0.1 / 730 + 0.005, 4)
    assert [offer.gpus for offer in mine.api.offers(Need(3, "A100"))] == [4, 4]
    assert mine.api.create(plain) == mine.api.create(plain)
    mine.api.create(mine.order("ddpw-t4", Need(1, "T4"), lifetime=float("inf")))
    assert mine.cloud.created == ["ddpw-plain", "ddpw-t4"]
    mine.cloud.advance(601)
    assert mine.cloud.running() == ["ddpw-t4"]

    mine.cloud.fault("operation", "key")
    mine.refusal(NoAnswerError, "key", mine.api.create, mine.order("ddpw-unseen", lifetime=1))
    misspelt = mine.adapter(project="stand-out")
    mine.refusal(ProviderError, "stand-out", misspelt.box, "us-central1-a/ddpw-t4/1", plain)
    mine.refusal(ProviderError, "only NVIDIA", mine.api.offers, Need(1, vendor="rocm"))
    mine.cloud.fault("prices", "refused")
    (offer,) = mine.api.offers(Need(1, "L4"))
    assert offer.price is None and "Cloud Billing API" in offer.details["no_price"]


def test_gcps_kinds_of_key(account, tmp_path, monkeypatch):
    looked, person = [], SimpleNamespace(valid=True, token="default", quota_project_id="paid")
    monkeypatch.setattr("google.auth.default", lambda *_: looked.append(1) or (person, "found"))
    mine, file = account("gcp"), tmp_path / "account.json"
    file.write_text(mine.cloud.service_account())
    options = {"secret_ref": f"file://{file}", "project": None}
    robot = mine.adapter(**options)
    assert robot.boxes() == robot.boxes() == [] and len(mine.sent("token")) == 1
    mine.cloud.service_account()
    mine.refusal(ProviderError, "invalid_grant", mine.adapter(**options, ssh_port=1).boxes)
    file.write_text(file.read_text().replace("BEGIN", mine.cloud.key))
    mine.refusal(ProviderError, "not a service account", mine.adapter(**options, ssh_port=2).boxes)
    mine.refusal(ProviderError, "a project", mine.adapter(project=None).boxes)
    mine.refusal(ProviderError, "needs a secret_ref", mine.adapter(secret_ref=None).boxes)
    assert looked == []
    tokens = gcp_tokens.Tokens(from_table("gcp", {}))
    assert (tokens.token(), tokens.project(), looked) == ("default", "found", [1])
    assert tokens.headers() == {"X-Goog-User-Project": "paid"}


def test_colab_keeps_to_its_terms_and_its_gpus(account):
    mine = account("colab")
    order = mine.order()
    assert [(o.id, o.price) for o in mine.api.offers(Need(1, "h100-80gb"))] == [("H100", None)]
    for need in (Need(1, "V100"), Need(1, "A10"), Need(1, "a100-80gb"), Need(1, vendor="rocm")):
        mine.refusal(ProviderError, "It has: T4 16GB", mine.api.offers, need)
    mine.refusal(ProviderError, "has one GPU", mine.api.offers, Need(2, "A100"))
    for changes in ({"offer": Offer("V100", "V100", 1, None)}, {"image": "mine"}):
        mine.refusal(ProviderError, "Colab", mine.api.create, dataclasses.replace(order, **changes))
    mine.cloud.balance = 0
    mine.refusal(ProviderError, "positive balance", mine.api.offers, order.need)
    mine.refusal(ProviderError, "positive balance", mine.api.create, order)
    mine.refusal(ProviderError, "google-colab-cli", mine.adapter(command="no-colab").boxes)
    mine.refusal(ProviderError, "Take secret_ref out", lambda: mine.adapter(secret_ref="env://A"))
    assert mine.cloud.created == []


def test_colab_never_rents_by_accident(account):
    mine = account("colab")
    order, box = mine.rent()
    assert mine.api.create(order) == box.id and len(mine.sent("exec")) == 2
    (mine.folder / "state 100%/colab-sessions.json").write_text("{}")
    assert mine.ssh(box.nodes[0], "true").returncode == 255
    assert "Manage sessions" in mine.api.box(box.id, order).detail

    orphan = mine.order("ddpw-orphan")
    mine.cloud.fault("create", "nameless")
    mine.refusal(NoAnswerError, "failed", mine.api.create, orphan)
    mine.refusal(ProviderError, "without a name", mine.api.create, orphan)
    assert mine.cloud.created == [order.name, orphan.name]


def test_colab_waits_on_for_a_slow_order(account, monkeypatch):
    monkeypatch.setattr("ddpw_hpc.targets.cloud.providers.colab._PATIENCE", 0.001)
    mine = account("colab")
    order = mine.order()
    mine.cloud.fault("create", "hang")
    for _ in range(2):
        mine.refusal(NoAnswerError, "in time", mine.api.create, order)
    eventually(lambda: mine.sent("create"))
    mine.cloud.resume()
    monkeypatch.setattr("ddpw_hpc.targets.cloud.providers.colab._PATIENCE", 6)
    assert [mine.api.create(order)] == mine.cloud.created


def test_one_adapter_serves_several_threads(account):
    mine = account("vastai")
    mine.cloud.fault("create", "never_boots", times=None)
    orders = [mine.order(f"ddpw-{number}") for number in range(6)]
    threads = [threading.Thread(target=mine.api.create, args=[order]) for order in orders]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert sorted(box.name for box in mine.api.boxes()) == [order.name for order in orders]


@given(st.text() | st.floats().map(str), st.integers(0, 10**6))
def test_retry_after_is_seconds_or_a_date(junk, seconds):
    assert 0 <= (http.retry_after(junk, 0) or 0) < float("inf")
    assert http.retry_after(str(seconds), 5) == seconds
    assert http.retry_after(formatdate(10**9 + seconds, usegmt=True), 10**9) == seconds


@given(
    st.sampled_from(["A100", "H100", "RTX 4090", "L4", "G4", "A10G"]),
    st.integers(1, 300),
    st.sampled_from(["{}-{}gb", "{} {}GB", "{}_{}G", "{} {} GiB"]),
    st.text(),
)
def test_a_size_in_a_gpus_name_is_held_against_its_memory(model, size, form, junk):
    need = Need(1, form.format(model, size))
    assert cards.split(need.gpu_type) == (model, size)
    assert cards.fits(f"{model} PCIe", size, "cuda", need)
    assert not cards.fits(model, size + 1, "cuda", need)
    assert not cards.fits(f"{model}0", size, "cuda", need)
    assert not cards.fits(model, size, "rocm", Need(1, junk))


NAMES = st.text("abc-019?", min_size=1, max_size=12)


@given(st.lists(st.tuples(NAMES, NAMES, NAMES)), st.integers(-(10**6), 10**6), st.text())
def test_colabs_output_is_read_among_other_lines(rows, cents, junk):
    lines = "".join(f"[{n}] {e} | Hardware: {h} | Shape: Standard\n" for n, e, h in rows)
    found = colab_command.sessions(f"[colab] Pruned 1 stale local session(s).\n{lines}")
    assert found == ([colab_command.Session(*row) for row in rows] or None)
    usage = f"{junk}\nCurrent balance: {cents / 100:.2f} compute units\nUsage rate: 1.00/hr"
    assert colab_command.balance(usage) == cents / 100
    assert colab_command.balance(junk) is None and colab_command.gist(junk).isprintable()


@given(st.permutations(gcp_stock.price_list(1)), st.integers(0, 7))
def test_a_gcp_price_is_whole_or_unknown(skus, missing):
    shape = gcp_shapes.Shape("a2-ultragpu-2g", 24, 340, "nvidia-a100-80gb", 2)
    whole = 24 * 0.004 + 340 * 0.0005 + 2 * 1.4 + (100 * 0.1 + 750 * 0.08) / 730 + 0.005
    assert gcp_prices.hourly(skus, shape, gcp_stock.REGION, 100) == round(whole, 4)
    assert gcp_prices.hourly(skus[missing:], shape, gcp_stock.REGION, 100) in (
        None,
        round(whole, 4),
    )


@given(st.lists(st.sampled_from(["DDPW", "DDPW_", "\n", "'", "$x", "\\"]), max_size=8).map("".join))
def test_no_startup_script_can_end_its_own_document(startup):
    opening, *lines = boot._document(startup).split("\n")
    assert lines.index(opening.strip("<'")) == len(lines) - 2


def test_pages_that_lead_in_a_circle_end():
    with pytest.raises(ValueError, match="circle"):
        http.pages(lambda token: ([token], "again"))
