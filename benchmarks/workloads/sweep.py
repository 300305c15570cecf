"""`sweep.py LAUNCHER TASK COUNT`: four at once. Prints seconds, then the caller's peak MB."""

import resource
import sys
import time


def trivial(x):
    return x * x


def optimiser_step(x):
    import torch

    model = torch.nn.Linear(8, 1)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.ones(8)).sum().backward()
    optimiser.step()
    return x * x


if __name__ == "__main__":
    task, count = globals()[sys.argv[2]], int(sys.argv[3])
    if sys.argv[1] == "submitit":
        import submitit

        start = time.perf_counter()
        executor = submitit.SlurmExecutor("logs")
        executor.update_parameters(array_parallelism=4, setup=["export OMP_NUM_THREADS=1"])
        results = [job.result() for job in executor.map_array(task, range(count))]
    else:
        from ddpw_hpc import remote

        start = time.perf_counter()
        results = remote(task, target="slurm").map(range(count), parallelism=4)
    seconds = time.perf_counter() - start
    assert results == [x * x for x in range(count)]
    print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6)
