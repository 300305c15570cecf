"""A task does what the plain call would have done."""

import pytest

POOLS = """
    import dataclasses, multiprocessing as mp, pickle
    from concurrent.futures import ProcessPoolExecutor
    from joblib import Parallel, delayed

    @dataclasses.dataclass
    class Box: value: int
    OFFSET = 0
    def prepare():
        global OFFSET
        OFFSET = 100
    @remote
    def square(box): return Box(box.value**2 + OFFSET)

    def pools():
        boxes, found = [Box(2), Box(3)], {}
        for method in ("fork", "spawn", "forkserver"):
            with ProcessPoolExecutor(1, mp.get_context(method), prepare) as pool:
                found[method] = list(pool.map(square, boxes))
        found["joblib"] = Parallel(n_jobs=2)(delayed(square)(box) for box in boxes)
        return found, pickle.dumps(Box(1)), __name__

    if __name__ == "__main__":
        plain = pools()
        out(plain[0]["spawn"] == [Box(104), Box(109)])
        out(remote(pools).run() == plain)
        out(remote(lambda: pools()).map([()]) == [plain])
"""


@pytest.mark.slow
def test_pools_and_joblib_work_by_name_and_by_value(here):
    assert here.python(POOLS) == [True, True, True]


def test_a_later_process_reads_a_result_whose_class_came_by_value(here):
    job = here.python("""
        class Box:
            def __repr__(self): return "a box"
        job = remote(lambda: Box()).submit()
        job.wait(); out(job.id)
    """)
    assert here.ddpw("result", job).stdout == "a box\n"


@pytest.mark.slow
def test_logging_warnings_and_the_start_method_are_the_callers(here):
    inherited, own = here.python("""
        import logging, multiprocessing as mp, warnings
        log = logging.getLogger(__name__)
        class Mine(UserWarning): pass
        @remote
        def task(configures):
            if configures:
                logging.basicConfig(level=logging.ERROR, format="own %(message)s")
                mp.set_start_method("fork")
            log.info("epoch 1"); log.debug("disabled"); logging.error("root")
            logging.getLogger("noisy").warning("hidden")
            warnings.warn("hidden too")
            try: warnings.warn("raised", Mine)
            except Mine: print(mp.get_start_method(), sys.getrecursionlimit())
        if __name__ == "__main__":
            logging.basicConfig(level=logging.DEBUG, format="{name}|{message}", style="{")
            logging.getLogger("noisy").setLevel(logging.ERROR)
            logging.disable(logging.DEBUG)
            warnings.filterwarnings("ignore", "hidden"); warnings.simplefilter("error", Mine)
            mp.set_start_method("spawn"); sys.setrecursionlimit(5000)
            for job in [task.submit(False), task.submit(True)]:
                job.wait(); out(job.logs())
    """)
    assert inherited == "__main__|epoch 1\nroot|root\nspawn 5000\n"
    assert own == "own root\nfork 5000\n"


@pytest.mark.torch
def test_torchs_settings_hold_and_its_cache_follows_the_jobs_own_tmpdir(here):
    (own := here.root / "own").mkdir()
    assert here.python(
        """
        import torch, torch.backends.cudnn as cudnn
        def task():
            from torch._inductor.runtime.cache_dir_utils import cache_dir
            modes = torch.are_deterministic_algorithms_enabled(), cudnn.benchmark
            return [str(torch.ones(1).dtype), *modes, os.path.dirname(cache_dir())]
        if __name__ == "__main__":
            torch.set_default_dtype(torch.float64); cudnn.benchmark = True
            torch.use_deterministic_algorithms(True)
            task()
            out("TORCHINDUCTOR_CACHE_DIR" in os.environ)
            out(remote(lambda: task(), setup=[f"export TMPDIR={sys.argv[1]}"]).run())
        """,
        own,
    ) == [True, ["torch.float64", True, True, str(own)]]


def test_a_cache_folder_that_the_user_chose_reaches_the_job(here):
    assert here.python(
        """
        os.environ |= {"TORCHINDUCTOR_CACHE_DIR": "/chosen", "WANDB_SERVICE": "the caller's"}
        names = ["TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "WANDB_SERVICE"]
        out(remote(lambda: list(map(os.getenv, names))).run())
        """,
        env={"TRITON_CACHE_DIR": "/chosen/triton/0"},
    ) == ["/chosen", "/chosen/triton/0", None]
