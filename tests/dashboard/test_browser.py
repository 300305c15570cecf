"""The dashboard's main flows, in one session of Chromium on the lab's login host."""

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
    print("filler\\n" * 20000, end="", flush=True)
    def wait_for(name):
        while not os.path.exists(name): time.sleep(0.2)
    wait_for("go on")
    print("went on", flush=True)
    if ctx.attempt == 0: wait_for("never")
"""
SWEEP = """
    @remote(P(name="search"))
    def f(lr):
        print("trying", lr)
        return {"loss": abs(lr - 0.01)}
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
                action(self.browser.find_element(how, selector))
                return True

        eventually(attempt)

    def clicks(self, text, within="main"):
        kinds = "self::a or self::button or self::option or self::summary"
        path = f"//{within}//*[{kinds}][normalize-space()='{text}']"
        self.on("xpath", path, lambda element: element.click())

    def types(self, selector, text):
        self.on("css selector", selector, lambda element: element.send_keys(text))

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
            filter_and_open_the_sweep(user, sweep)
            rent_and_kill_all(user, cloud)
            cancel_and_retry(user)
            switch_the_theme(user)
            said = browser.execute("getLog", {"type": "browser"})["value"]
            assert [line for line in said if "status of 400" not in line["message"]] == []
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
    user.types("[name=gpus]", f"\ue003{ENTER}")
    user.sees("#SBATCH --gpus-per-node=2", "#plan")
    user.sees("slurm / general", "#plan")
    assert cluster.jobs() == []
    user.clicks("Start")
    user.sees(MARKUP, "h1")


def watch_it(user, cluster, downloads):
    user.sees("running", ".pill")
    user.sees("0.0625 at step 4", "figcaption")
    user.clicks("Logs")
    user.clicks("rank 1")
    user.sees("filler", ".log")
    cluster.write("go on")
    user.sees("went on", ".log")
    assert "attempt 0" not in user.texts(".log")[0]
    user.types("[type=search]", f"ATTEMPT{ENTER}")
    user.clicks(f"rank 1, attempt 0: {MARKUP}")
    user.sees(f"{MARKUP}\nfiller", ".log .found")
    assert user.texts("main img") == []
    user.clicks("Stacks")
    user.clicks("Take stacks")
    user.sees("wait_for", "pre")
    user.clicks("Files")
    user.clicks("model.html")
    eventually(lambda: (file := downloads / "model.html").exists() and file.read_text() == MARKUP)


def filter_and_open_the_sweep(user, sweep):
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
    for order in (["2", "1", "0"], ["0", "1", "2"]):
        user.clicks("loss", "th")
        eventually(lambda order=order: user.texts("a.name") == order)
    user.clicks("1", "td")
    user.sees("Trial 1 completed")
    user.presses("2")
    user.sees("trying 0.001", ".log")


def rent_and_kill_all(user, cloud):
    user.clicks("Targets", "nav")
    user.sees("2 of 4 free", ".stock")
    user.types("[name=options]", f"base_url={cloud.url}\npoll_interval=0.05")
    user.types("[name=secret_ref]", f"{cloud.table['secret_ref']}_{ENTER}")
    user.sees("Not connected")
    user.types("[name=secret_ref]", f"\ue003{ENTER}")
    user.clicks("Run here", "td")
    for name in ("name", "command", "device"):
        user.on("name", name, lambda element: element.clear())
    user.types("[name=command]", f"sleep 600{ENTER}")
    user.sees("an hour", "#plan .notice")
    user.sees("when ddpw serve ends", "#plan .notice")
    assert cloud.created == []
    user.clicks("Rent and start")
    user.sees("sleep", "h1")
    user.clicks("Cost", "nav")
    user.sees("Running boxes1")
    user.sees("slurm1", "tr")
    for answer, left in (("Keep them", cloud.created), ("Delete them all", [])):
        user.clicks("Kill all boxes")
        user.clicks(answer, "dialog")
        user.sees(f"Running boxes{len(left)}")
        assert list(cloud.running()) == left
    user.sees("Boxes deleted: 1", "#errands")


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
