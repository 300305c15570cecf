"""The dashboard's main flows, in one session of Chromium on the lab's login host."""

import re
from contextlib import suppress

from ..cloud.stand_ins import stand_in
from ..sandbox import eventually
from .client import Server, chromium, network_of

MARKUP = "<img src=x onerror=alert(1)>"
ENTER = "\ue007"
TRAIN = """
    import os, sys, time
    from ddpw_hpc import context
    ctx = context()
    for step in range(5):
        ctx.log(step=step, loss=1 / 2**step)
    (ctx.output_dir / "model.html").write_text(sys.argv[1])
    print(f"rank {ctx.global_rank}, attempt {ctx.attempt}: {sys.argv[1]}")
    if ctx.global_rank: print("\\x1b[31mERROR\\x1b[0m: disk")
    for step, value in enumerate([float("nan"), 3, float("nan"), 1, 2]):
        ctx.log(step=step, gappy=value, huge=[1, 1.7e308, -1.7e308, 0, 1.79769e308][step])
    print("filler\\n" * 20000, end="", flush=True)
    def wait_for(name):
        while not os.path.exists(name): time.sleep(0.2)
    wait_for("go on")
    print("went on", flush=True)
    wait_for("log more")
    ctx.log(step=8, loss=0.001)
    if ctx.attempt == 0: wait_for("never")
"""
SWEEP = """
    @remote(P(name="search"))
    def f(lr):
        print("trying", lr)
        for step in range(3): context().log(step=step, size=lr * step)
        (context().output_dir / "rate.txt").write_text(str(lr))
        return {"loss": abs(lr - 0.01), "norm": float("nan") if lr == 0.1 else lr}
    if __name__ == "__main__": out(f.submit_map([0.1, 0.001, 0.01], parallelism=1).id)
"""


class User:
    """Waits for what it is to see or press, as the pages fill and change by themselves."""

    def __init__(self, browser):
        self.browser = browser

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.browser.execute_script(script, selector)

    def sees(self, text, selector="main"):
        eventually(lambda: any(text in found for found in self.texts(selector)))

    def on(self, how, selector, action):
        from selenium.common import exceptions as e

        def attempt():
            with suppress(
                e.NoSuchElementException,
                e.StaleElementReferenceException,
                e.ElementClickInterceptedException,
            ):
                element = self.browser.find_element(how, selector)
                # At the top of the window, it would be under the page's header.
                self.browser.execute_script(
                    "arguments[0].scrollIntoView({block: 'center'})", element
                )
                action(element)
                return True

        eventually(attempt)

    def clicks(self, text, within="main"):
        kinds = "self::a or self::button or self::option or self::summary"
        path = f"//{within}//*[{kinds}][normalize-space()='{text}']"
        self.on("xpath", path, lambda element: element.click())

    def types(self, selector, text):
        self.on("css selector", selector, lambda element: element.send_keys(text))

    def points_at(self, element):
        from selenium.webdriver import ActionChains

        ActionChains(self.browser).move_to_element(element).perform()

    def presses(self, keys):
        self.browser.switch_to.active_element.send_keys(keys)


def test_the_main_flows(cluster):
    downloads = cluster.root / "downloads"
    with network_of(cluster.lab, "login"), stand_in("runpod", cluster.root / "clouds") as cloud:
        cluster.env |= cloud.env
        server = Server(cluster)
        with chromium(cluster, downloads) as browser:
            browser.get(server.link)
            user = User(browser)
            user.sees("No jobs yet")
            start_a_run(user, cluster)
            sweep = cluster.python(SWEEP)
            watch_it(user, cluster, downloads)
            filter_and_open_the_sweep(user, sweep, downloads)
            rent_and_kill_all(user, cluster, cloud)
            cancel_and_retry(user)
            switch_the_theme(user)
            see_an_allocation(user, cluster)
            said = browser.execute("getLog", {"type": "browser"})["value"]
            assert [line for line in said if "status of 400" not in line["message"]] == []
            recover_from_errors(user, cluster)
            server.stop()
            user.sees("does not answer", "#offline")


def start_a_run(user, cluster):
    cluster.write("train.py", TRAIN)
    user.presses("gn")
    user.types("[name=command]", f"train.py '{MARKUP}'")
    user.clicks("slurm")
    user.clicks("More options")
    for name, text in (("name", MARKUP), ("device", "cpu"), ("gpus", f"20{ENTER}")):
        user.types(f"[name={name}]", text)
    user.sees("This cannot run", "#plan")
    user.browser.refresh()
    user.types("[name=gpus]", f"\ue010\ue003{ENTER}")
    assert "train" not in user.browser.current_url
    user.sees("#SBATCH --gpus-per-node=2", "#plan")
    user.sees("slurm / general", "#plan")
    assert cluster.jobs() == []
    user.clicks("Start")
    user.sees(MARKUP, "h1")


def watch_it(user, cluster, downloads):
    user.sees("running", ".pill")
    user.sees("0.0625 at step 4", "figcaption")
    user.sees("1.7977e+308 at step 4", "[data-key=huge]")
    assert len(user.texts("[data-key=gappy] circle")) == 2
    assert user.texts("[data-key=gappy] .cross title") == ["nan at step 0", "nan at step 2"]
    drawn = user.browser.find_element("css selector", "[data-key=huge] svg")
    assert not re.search("NaN|Infinity", drawn.get_attribute("outerHTML"))
    user.clicks("log")
    user.sees("loss (log scale)", "figcaption")
    user.clicks("Logs")
    user.clicks("rank 1")
    user.sees("filler", ".log")
    cluster.write("go on")
    user.sees("went on", ".log")
    assert "attempt 0" not in user.texts(".log")[0]
    user.types("[type=search]", f"ATTEMPT{ENTER}")
    user.clicks(f"rank 1, attempt 0: {MARKUP}")
    user.sees(f"{MARKUP}\nERROR", ".log .found")
    assert user.texts("main img") == []
    user.clicks("rank 0")
    user.on("css selector", "[type=search]", lambda element: element.clear())
    user.types("[type=search]", f"error: DISK{ENTER}")
    user.sees("No line matches", ".log")
    user.on("name", "everywhere", lambda element: element.click())
    user.clicks("rank 1: ERROR: disk")
    user.sees("ERROR: disk\nfiller", ".log .found")
    user.clicks("Overview")
    loss = "[data-key=loss]"
    user.on("css selector", f"{loss} .plot", user.points_at)
    user.sees("0.25 at step 2", f"{loss} figcaption")
    cluster.write("log more")
    user.sees("0.0625 at step 4", f"{loss} figcaption")  # The same place, on a longer axis.
    assert "8" in user.texts(f"{loss} text")
    user.clicks("Stacks")
    user.clicks("Take stacks")
    user.sees("wait_for", "pre")
    user.clicks("Files")
    user.clicks("model.html")
    eventually(lambda: (file := downloads / "model.html").exists() and file.read_text() == MARKUP)


def filter_and_open_the_sweep(user, sweep, downloads):
    user.presses("gj")
    eventually(lambda: user.texts("a.name") == ["search", MARKUP])
    user.clicks("Cancelled")
    user.clicks("Clear the filters")
    user.sees(MARKUP)
    user.presses("/")
    user.presses(f"{sweep}\ue00c")
    eventually(lambda: user.texts("a.name") == ["search"])
    user.presses("j")
    user.presses(ENTER)
    eventually(lambda: len(user.texts(".plot a")) == 3)
    user.sees("lr (log scale)")
    user.clicks("norm")
    user.sees("Trial 0: lr 0.1, norm nan\u00d7", ".plot a")
    for order in (["2", "1", "0"], ["0", "1", "2"]):
        user.clicks("loss", "th")
        eventually(lambda order=order: user.texts("a.name") == order)
    user.sees("0.2, 0.002, 0.02 at step 2", "[data-key=size] figcaption")
    assert user.texts("[data-key=size] .legend span") == ["trial 0", "trial 1", "trial 2"]
    user.clicks("Files")
    user.clicks("trial-2/rate.txt")
    eventually(lambda: (file := downloads / "rate.txt").exists() and file.read_text() == "0.01")
    user.clicks("Trials")
    user.clicks("1", "td")
    user.sees("Trial 1 completed")
    user.presses("2")
    user.sees("trying 0.001", ".log")


def rent_and_kill_all(user, cluster, cloud):
    user.clicks("Targets", "nav")
    user.sees("2 of 4 free", ".stock")
    user.types("[name=options]", f"base_url={cloud.url}\npoll_interval=0.05")
    user.types("[name=secret_ref]", f"{cloud.table['secret_ref']}_{ENTER}")
    user.sees("Not connected")
    user.types("[name=secret_ref]", f"\ue003{ENTER}")
    user.clicks("Run here", "td")
    for name in ("name", "command", "device"):
        user.on("name", name, lambda element: element.clear())
    user.types("[name=command]", f"python missing.py{ENTER}")
    user.sees("There is no script missing.py", "#plan")
    user.on("name", "command", lambda element: element.clear())
    user.types("[name=command]", f"sleep 600{ENTER}")
    user.sees("an hour", "#plan .notice")
    user.sees("billed by runpod", "#plan .notice")
    user.sees("when ddpw serve ends", "#plan .notice")
    assert cloud.created == []
    cloud.fault("create", "funds")
    user.clicks("Rent and start")
    user.sees("no funds", "#errands")
    user.clicks("Rent and start")
    user.sees("sleep", "h1")
    eventually(lambda: "no funds" not in user.texts("#errands")[0])
    user.clicks("Cost", "nav")
    user.sees("Running boxes1")
    user.sees("slurm1", "tr")
    for answer, left in (("Keep them", cloud.created), ("Delete them all", [])):
        user.clicks("Kill all boxes")
        user.clicks(answer, "dialog")
        user.sees(f"Running boxes{len(left)}")
        assert list(cloud.running()) == left
    user.sees("Boxes deleted: 1", "#errands")
    (job,) = user.texts("td a.mono")
    (cluster.home / "jobs" / job).rename(cluster.root / "cleaned")
    user.sees(job, "td span.mono")
    assert user.texts("td a.mono") == []


def cancel_and_retry(user):
    user.clicks("Jobs", "nav")
    user.clicks(MARKUP)
    user.sees("CPU cores", "figcaption")
    user.sees("MiB", "figcaption")
    user.clicks("Cancel")
    user.clicks("Cancel the job", "dialog")
    user.sees("was cancelled", ".explanation")
    user.clicks("Logs")
    user.clicks("Retry")
    user.clicks("Run it again", "dialog")
    user.sees("completed", ".pill")
    user.types("[type=search]", f"attempt{ENTER}")
    user.sees("rank 0, attempt 1", ".log")
    user.clicks("0")
    user.sees("rank 0, attempt 0", ".log")


def switch_the_theme(user):
    def background():
        return user.browser.execute_script("return getComputedStyle(document.body).backgroundColor")

    light = background()
    user.clicks("Dark", "header")
    user.browser.refresh()
    user.sees("Light", "#theme")
    user.sees("filler", ".log")
    assert background() != light


def see_an_allocation(user, cluster):
    held = cluster.run("ddpw", "allocate", "--name", "dev", "--target", "slurm", "--time", "20m")
    cluster.run("ddpw", "run", "--allocation", "dev", "--name", "quick", "--", "true")
    user.clicks("Jobs", "nav")
    user.sees("idle", "tr")
    user.clicks("quick")
    user.sees(f", in the allocation {held.stdout.strip()}.", ".explanation")
    user.clicks("Request")
    user.sees("ddpw run --allocation dev", "dd")
    cluster.run("ddpw", "release", "dev")


def recover_from_errors(user, cluster):
    def block(*patterns):
        for command, values in (("enable", {}), ("setBlockedURLs", {"urls": patterns})):
            user.browser.execute(
                "executeCdpCommand", {"cmd": f"Network.{command}", "params": values}
            )

    block("*/api/*")
    user.clicks("New run", "nav")
    user.sees("The form cannot be shown")
    user.sees("does not answer", "#offline")
    block()
    user.sees("Show the plan")
    eventually(lambda: user.texts("#offline") == [""])

    user.clicks("Jobs", "nav")
    user.clicks(MARKUP)
    user.clicks("Logs")
    user.sees("filler", ".log")
    (job,) = (path.parents[2] for path in cluster.home.glob("jobs/*/*/attempt-1/rank-1.log"))
    job.rename(aside := cluster.root / "aside")
    user.types("[type=search]", f"attempt{ENTER}")
    user.sees("The log cannot be read", ".log")
    aside.rename(job)
    user.sees("rank 0, attempt 1", ".log .match")

    cluster.write("ddpw.toml", '[targets.node]\nhost = "n3"\nkind = "host"\n')
    cluster.shadow("ssh", "echo the settings are broken >&2; exit 255")
    user.clicks("Targets", "nav")
    user.sees("the next one waits for 5 minutes")
    (cluster.root / "bin/ssh").unlink()
    user.clicks("Try again now")
    eventually(lambda: "settings are broken" not in user.texts("main")[0])
