"""MPI programs, with the real MPICH and mpi4py: they get their world, or a refusal."""

import subprocess

import pytest

from .. import tools

HELLO = r"""
#include <mpi.h>
#include <stdio.h>
int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  printf("rank=%d/%d\n", rank, size);
  return MPI_Finalize();
}
"""
IN_PYTHON = "from mpi4py import MPI; print(f'rank={MPI.COMM_WORLD.rank}/{MPI.COMM_WORLD.size}')"
ALONE = "would be rank 0 of 1"


@pytest.fixture
def mpi(cluster):
    folder = tools.installed()
    linking = [f"-I{folder}/include", f"-L{folder}/lib", f"-Wl,-rpath,{folder}/lib", "-lmpi"]
    source = cluster.write("hello.c", HELLO)
    subprocess.run(["cc", source, "-o", source.with_suffix(""), *linking], check=True)
    cluster.write("hello.py", IN_PYTHON)
    cluster.env["UCX_TLS"] = "tcp,self"
    cluster.env["PATH"] += f":{folder}/bin"
    cluster.with_mpi4py = ["--set", f"interpreter={folder}/bin/python"]
    # MPICH leaves shared memory that is named for the Slurm job, and every lab repeats those ids.
    hosts = ("login", "n1", "n2", "n3")
    for host in hosts:
        cluster.admin("mount", "-t", "tmpfs", "tmpfs", "/dev/shm", host=host)
    yield cluster
    for host in hosts:
        cluster.admin("umount", "--lazy", "/dev/shm", host=host)


def places(done):
    return sorted(word[5:] for word in done.stdout.split() if word.startswith("rank="))


def test_a_program_that_would_be_alone_is_refused_before_it_is_queued(mpi):
    mpi.write("job.sh", "#!/bin/sh\nls hello\nif true; then A=1 nice ./hello; fi", executable=True)
    mpi.write("main.py", "import hello")
    for words, what in [
        (["--", "./hello"], "./hello is linked to MPI"),
        (["--", "./job.sh"], "./hello is linked to MPI"),
        (["--", "sh", "-c", "true && python -u main.py"], "hello.py imports mpi4py"),
        (["hello.py"], "hello.py imports mpi4py"),
        (["-m", "main"], "hello.py imports mpi4py"),
    ]:
        said = mpi.ddpw("run", "--nodes", "2", "--procs", "2", *words, code=2).stderr
        assert what in said and f"each of the 4 ranks {ALONE}" in said and "independent_mpi" in said
    assert mpi.jobs() == []
    mpi.ddpw("run", "--target", "local", "--procs", "2", "--", "sh", "-c", "ls ./hello hello.py")


def test_what_only_the_nodes_can_see_is_refused_there(mpi):
    mpi.write("late.py", "__import__('hel' + 'lo')")
    local = ["--target", "local", "--procs", "2", *mpi.with_mpi4py]
    for words in (
        ["--nodes", "2", "--", "./hello"],
        [*local, "late.py"],
        [*local, "--set", "spawn_method=spawn", "late.py"],
    ):
        done = mpi.ddpw("run", *words, code=1)
        assert ALONE in done.stderr and not places(done)
    done = mpi.run("srun", "-n2", "ddpw", "run", "--", "./hello", code=2)
    assert ALONE in done.stderr and not places(done)


def test_an_import_that_may_be_harmless_draws_a_warning(mpi):
    mpi.write("../site-packages/library.py", IN_PYTHON)
    mpi.write("uses.py", "import library")
    mpi.write("maybe.py", "def unused():\n    from mpi4py import MPI")
    flags = ["--target", "local", "--procs", "2", *mpi.with_mpi4py]
    done = mpi.ddpw("run", *flags, f"--env=PYTHONPATH={mpi.root}/site-packages", "uses.py")
    assert done.stdout.count("warning: library imports mpi4py") == 1
    assert ALONE in mpi.ddpw("run", *flags, "--", "python", "maybe.py").stderr
    assert ALONE not in mpi.ddpw("run", *flags, "maybe.py").stderr


def test_every_way_out_works(mpi):
    four, srun = ["0/4", "1/4", "2/4", "3/4"], ["srun", "--mpi=pmi2", "-N2", "-n4"]
    assert places(mpi.run(*srun, "ddpw", "run", "--", "./hello")) == four
    launched = ["--target", "local", "--procs", "1", "--", "mpiexec", "-n", "4", "./hello"]
    assert places(mpi.ddpw("run", *launched)) == four
    mpi.write("ddpw.toml", '[targets.slurm]\nsrun_args = ["--mpi=pmi2"]')
    assert places(mpi.ddpw("run", "--nodes", "2", *mpi.with_mpi4py, "hello.py")) == ["0/2", "1/2"]
    copies = ["--procs", "2", "--set", "independent_mpi=true", "--", "./hello"]
    assert places(mpi.ddpw("run", *copies)) == ["0/1", "0/1"]
