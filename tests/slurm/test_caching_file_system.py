"""Jobs on a file system that caches names and sizes for 30 s, on the nodes and for the caller."""

from ..sandbox import outputs

# The caller looks at each job while it runs, which fills its cache with what is about to change.
CALLER = """
    import socket
    def hold(name):
        gate = socket.create_connection(("n3", int(os.environ["GATE"])))
        gate.recv(1)
    def answer(value):
        print("first")
        hold(value)
        print("last")
        return value
    def count(path):
        with open(f"{path}-{context().attempt}", "x"): hold(path)
        return context().attempt
    def arrive(count): return [gates.accept()[0] for _ in range(count)]
    def release(held):
        for gate in held: gate.close()
    if __name__ == "__main__":
        gates = socket.create_server(("", 0))
        def on(nodes, **fields):
            where = {"nodelist": nodes}
            env = {"GATE": str(gates.getsockname()[1])}
            return P(slurm_additional_parameters=where, env=env, **fields)

        job = remote(answer, platform=on("n1,n2", n_nodes=2)).submit(42)
        held = arrive(2)
        sweep = remote(answer, platform=on("n2")).submit_map([None, "x" * 10_000], parallelism=2)
        held += arrive(2)
        again = remote(count, platform=on("n1")).submit(os.path.abspath("run"))
        cancelled = arrive(1)
        for folder, _, names in os.walk(os.environ["DDPW_HOME"] + "/jobs"):
            os.utime(folder)
            os.listdir(folder)
            for name in names: name.endswith(".log") and Path(folder, name).read_bytes()
        job.logs(), [trial.logs() for trial in sweep]
        release(held)

        out(again.cancel())
        retries = [
            subprocess.Popen([*prefix, "ddpw", "retry", again.id], stdout=subprocess.DEVNULL)
            for prefix in ([], json.loads(sys.argv[1]))
        ]
        out(sorted(retry.wait() for retry in retries))
        release(arrive(1))

        job.follow()
        out(job.results())
        out([[trial.result(), trial.logs()] for trial in sweep.wait() and sweep])
        out(Job.load(again.id).result())
"""


def test_results_logs_cancels_and_retries_are_right(private_cluster):
    cluster = private_cluster(caching=True, accounting=False)
    login = f'["ssh", "login", "env", "DDPW_HOME={cluster.home}", "PATH={cluster.env["PATH"]}"]'
    cluster.script(CALLER)
    done = cluster.run("python", "main.py", login, host="n3")
    cancelled, retries, results, trials, attempt = outputs(done.stdout)
    assert results == [42, 42]
    assert sorted(line for line in done.stdout.splitlines() if line.startswith("[rank")) == [
        f"[rank {rank}] {word}" for rank in (0, 1) for word in ("first", "last")
    ]
    assert trials == [[None, "first\nlast\n"], ["x" * 10_000, "first\nlast\n"]]
    assert (cancelled, retries, attempt) == (True, [0, 2], 1)
    assert "has been retried already" in done.stderr and "missing" not in done.stderr
    assert sorted(path.name for path in cluster.dir.glob("run-*")) == ["run-0", "run-1"]
