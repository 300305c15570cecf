"""Keep-alive in the launcher and the command, with stand-in GPUs."""

import signal

import pytest

from .. import cpu_gpus
from ..sandbox import eventually

DDPW = ("python", "-c", "import cpu_gpus, ddpw_hpc.cli; ddpw_hpc.cli.main()")
QUEUED = "slurm_additional_parameters={'hold': True}"


@pytest.fixture
def box(here):
    return cpu_gpus.install(here)


@pytest.mark.torch
def test_a_queue_wait_holds_the_callers_gpus_and_always_lets_go(cluster):
    seen, status = cpu_gpus.install(cluster).python(f"""
        import threading
        def task(fail=False): return 1 / (not fail)
        def local(): return sorted(os.listdir(os.environ["GPUS"]))
        def once_held(action):
            def watch():
                while cpu_gpus.held() != [0, 2]: time.sleep(0.02)
                action()
            threading.Thread(target=watch).start()
        def release():
            ids = subprocess.getoutput("squeue -h -t PD -o %F").split()
            subprocess.run(["scontrol", "release", *set(ids)], check=True)
        def attempt(call, action):
            once_held(action)
            try: outcome = call()
            except BaseException as error: outcome = type(error).__name__
            seen.append([outcome, cpu_gpus.held()])
        def beside():
            seen.append(remote(local).run())
            once_held(release)

        if __name__ == "__main__":
            import cpu_gpus, torch
            seen, keep = [], KeepAlive(1024, gpu_ids=[0, 2], interval=0.05)
            queued = remote(task, platform=P(keep_alive=keep, {QUEUED}))
            job = queued.submit()
            seen.append(cpu_gpus.held())
            attempt(lambda: job.wait(timeout=2), lambda: None)
            attempt(job.result, lambda: os.kill(os.getpid(), signal.SIGINT))
            attempt(job.result, beside)
            attempt(lambda: queued.run(True), release)
            attempt(lambda: queued.map([False]), release)
            out(seen); out(job.explain())
    """)
    outcomes = [["WaitTimeoutError", []], ["KeyboardInterrupt", []], [], [1, []]]
    assert seen == [[], *outcomes, ["RemoteError", []], [[1], []]]
    assert "held by keep-alive, which is not use" in status and "by callers that waited" in status
    assert "starts on GPUs 0, 2: 1 KiB each, for at most 1 h" in cluster.last.stderr


def test_a_login_node_without_gpus_or_permission_says_so_once_and_waits(cluster):
    program = """
        def task(): return 1
        if __name__ == "__main__":
            kept = remote(task, platform=P(keep_alive=True))
            out([kept.run(), kept.run(), "torch" in sys.modules])
    """
    assert cluster.python(program, env={"CUDA_VISIBLE_DEVICES": ""}) == [1, 1, False]
    assert cluster.last.stderr.count("as usual: this machine has no GPU") == 1
    cluster.write("ddpw.toml", "[targets.slurm]\nallow_keep_alive = false")
    assert cpu_gpus.install(cluster).python(program) == [1, 1, False]
    assert cluster.last.stderr.count("the target 'slurm' forbids holding GPUs") == 1


@pytest.mark.torch
def test_a_rank_holds_its_own_gpu_and_that_is_not_counted_as_use(box):
    results, job = box.python("""
        def task():
            cpu_gpus = __import__("cpu" + "_gpus")
            rank, load = context().local_rank, cpu_gpus.FOLDER / f"load-{context().local_rank}"
            with context().keep_alive(vram_to_keep=40 + 40 * rank), context().keep_alive():
                until(cpu_gpus.FOLDER / f"held-{rank}")
                load.write_text("99"); time.sleep(1.5); load.unlink()
                size = (cpu_gpus.FOLDER / f"held-{rank}").read_text()
            return [size, rank in cpu_gpus.held()]
        if __name__ == "__main__":
            job = remote(task, gpus=2).submit()
            out(job.results()); out(job.id)
    """)
    assert results == [["40", False], ["80", False]]
    status = box.json("status", job)
    assert status["held_gpu_seconds"]["task"] >= 3 and status["usage"][0]["gpu_utilisation"] == 0
    assert "in the task" in status["explanation"]


def test_a_task_on_cpus_or_on_a_target_that_forbids_it_holds_nothing(box):
    box.write("task.py", "from ddpw_hpc import context\nwith context().keep_alive(): print('done')")
    assert "this rank has no GPU.\ndone" in box.ddpw("run", "task.py").stdout
    box.write("ddpw.toml", "[targets.local]\nallow_keep_alive = false")
    assert "= false).\ndone" in box.ddpw("run", "--gpus", "1", "task.py").stdout
    assert "the target 'local' forbids" in box.ddpw("keep", code=2).stderr


@pytest.mark.torch
def test_the_command_holds_until_a_file_a_job_a_time_or_a_commands_end(box):
    folder, small = box.root / "gpus", ("--vram", "1kb", "--interval", "0.1")
    job = box.submit("--", "sh", "-c", "until [ -e gate ]; do sleep 0.1; done")
    until_held = f"until [ -e {folder}/held-2 ]; do sleep 0.1; done; exit 7"
    ways = {
        0: ["--until-file", "gate"],
        1: ["--until-job", job],
        2: ["--", "sh", "-c", until_held],
        3: ["--for", "10h"],
    }
    keepers = [box.popen(*DDPW, "keep", "--gpu-ids", n, *small, *w) for n, w in ways.items()]
    assert keepers[2].wait() == 7
    eventually(lambda: cpu_gpus.held(folder) == [0, 1, 3])
    box.write("gate")
    keepers[3].send_signal(signal.SIGTERM)
    said = [keeper.communicate()[1] for keeper in keepers]
    assert [keeper.returncode for keeper in keepers] == [0, 0, 7, 143] and not cpu_gpus.held(folder)
    assert "at most 1 h" in said[0] and "at most 10 h" in said[3] and "stops on GPU 3" in said[3]
    late = box.run(*DDPW, "keep", *small, "--until-file", "no", "--max-duration", "1s", code=124)
    assert "After 1 s (--max-duration), no does not exist" in late.stderr


def test_the_command_refuses_bad_input_and_a_machine_without_gpus(here):
    here.env["CUDA_VISIBLE_DEVICES"] = ""
    for flags, message in [
        (["--for", "1m", "--until-file", "x"], "give only one"),
        (["--gpu-ids", "0;1"], "numbers such as 0,2"),
        (["--vram", "512Mb"], "could mean bits"),
        (["--for", "soon"], "--for must be"),
        ([], "this machine has none"),
    ]:
        assert message in here.ddpw("keep", *flags, code=2).stderr
    assert here.json("gpus") == []


def test_gpus_shows_the_visible_devices(box):
    box.write("../gpus/load-3", "77")
    shown = box.ddpw("gpus", env={"CUDA_VISIBLE_DEVICES": "3,GPU-b"}).stdout.splitlines()
    assert [" ".join(line.split()) for line in shown[1:]] == [
        "0 NVIDIA A100 3 GiB 80 GiB 77%",
        "1 NVIDIA A100 2 GiB 80 GiB 0%",
    ]
    unresolved = box.json("gpus", env={"CUDA_VISIBLE_DEVICES": "2,junk"})
    assert [gpu["utilisation"] for gpu in unresolved] == [None]


def test_the_configuration_of_a_client_forbids_holding_this_machines_gpus(cluster):
    cluster.write("../own.toml", "[targets.local]\nallow_keep_alive = false")
    cluster.write("../other/config.toml", "[targets.local]\nallow_keep_alive = false")
    assert cpu_gpus.install(cluster).python("""
        def task(x): return x
        if __name__ == "__main__":
            kept = remote(task, platform=P(keep_alive=KeepAlive("1MiB")))
            out(kept.options(client=Client(config="../own.toml")).submit(1).result())
            out(kept.options(client=Client(home="../other")).map([2]))
            out("torch" in sys.modules)  # Any try to hold a GPU imports it.
    """) == [1, [2], False]
    assert "the target 'local' forbids holding GPUs" in cluster.last.stderr
