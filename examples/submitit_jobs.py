"""A program for submitit, in which only the import has changed.

It uses Slurm where there is one, and this machine otherwise: python examples/submitit_jobs.py
"""

from ddpw_hpc.integrations import submitit


def power(base: int, exponent: int) -> int:
    print(f"job {submitit.JobEnvironment().job_id} raises {base} to {exponent}")
    return int(base**exponent)


class PrimeCount(submitit.helpers.Checkpointable):
    """After a time limit or a preemption, this goes on with the number that it had reached."""

    def __init__(self) -> None:
        # One attribute, because a checkpoint can come between any two lines.
        self.progress = (2, 0)

    def __call__(self, limit: int) -> int:
        while self.progress[0] < limit:
            number, count = self.progress
            is_prime = all(number % factor for factor in range(2, int(number**0.5) + 1))
            self.progress = (number + 1, count + is_prime)
        return self.progress[1]


if __name__ == "__main__":
    executor = submitit.AutoExecutor(folder="submitit_logs/%j")
    executor.update_parameters(timeout_min=10, cpus_per_task=1, slurm_array_parallelism=2)
    primes = executor.submit(PrimeCount(), 10_000)
    powers = executor.map_array(power, [2, 3, 4], [5, 4, 3])
    print("powers:", [job.result() for job in powers])
    print("primes:", primes.result())
    print(powers[0].stdout(), end="")
