"""A decorated function is an ordinary function to the rest of Python."""

import copy
import doctest
import functools
import inspect
import pickle
import sys
import typing
from unittest import mock

import click
import cloudpickle
import pytest
import typer
from click.testing import CliRunner
from typer.testing import CliRunner as TyperRunner

from ddpw_hpc import Platform, remote, wrapper


@remote(cpu_cores=3)
def double(x: int, *, offset: int = 0) -> int:
    """
    >>> double(2)
    4
    """
    return 2 * x + offset


@wrapper(Platform())
def train(x: int, *, offset: int = 0) -> int:
    return x + offset


@remote
@functools.cache
def cached(x):
    return [x]


class Model:
    size = 5

    @remote
    def grown(self, by):
        """Grow."""
        return self.size + by

    @remote
    @classmethod
    def default(cls):
        return cls.size

    @remote
    @staticmethod
    def same(x):
        return x


@remote
def test_pytest_collects_a_decorated_test_and_gives_it_fixtures(tmp_path):
    assert tmp_path.is_dir()


@pytest.mark.parametrize("task", [double, train])
def test_inspect_sees_the_function(task):
    assert inspect.isfunction(task) and inspect.getfile(task) == __file__
    assert str(inspect.signature(task)) == "(x: int, *, offset: int = 0) -> int"
    assert inspect.getfullargspec(task).kwonlydefaults == {"offset": 0}
    assert f"def {task.__name__}(" in inspect.getsource(task)
    assert typing.get_type_hints(task) == {"x": int, "offset": int, "return": int}
    with pytest.raises(TypeError):
        mock.create_autospec(task)(1, 2)


@pytest.mark.parametrize("task", [double, train, cached, Model.grown])
def test_it_is_pickled_and_copied_by_name(task):
    assert pickle.loads(pickle.dumps(task)) is copy.deepcopy(task) is task


@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
def test_a_variant_keeps_its_options_in_a_pickle(dumps):
    loaded = pickle.loads(dumps(double.options(cpu_cores=7)))
    assert (loaded.__wrapped__, loaded.platform.n_cpus_per_node) == (double.__wrapped__, 7)
    assert pickle.loads(dumps(Model().grown))(1) == 6


def test_a_local_recursive_function_is_copied_with_its_methods_and_attributes():
    @remote(cpu_cores=2)
    def factorial(n):
        return n * factorial(n - 1) if n else factorial.start

    factorial.start = 1
    loaded = pickle.loads(cloudpickle.dumps(factorial))
    assert (loaded(4), loaded.spec(1).platform.n_cpus_per_node) == (24, 2)


def test_methods_bind_as_usual():
    class Larger(Model):
        size = 9

    model = Larger()
    assert (model.grown(1), Larger.default(), model.default(), model.same(3)) == (10, 9, 9, 3)
    assert (model.grown.__name__, model.grown.__doc__) == ("grown", "Grow.")
    assert inspect.ismethod(model.grown) and model.grown.__self__ is model
    assert model.grown.spec(1).function(1) == 10


def test_other_decorators_stack_above_and_below():
    assert cached(1) is cached(1) and cached.cache_info().hits
    assert functools.cache(double)(4) == 8

    @click.command()
    @click.option("--a", type=int)
    @remote
    @click.option("--b", type=int)
    def add(a, b):
        print(a + b)

    assert CliRunner().invoke(add, ["--a", "1", "--b", "2"]).output == "3\n"

    @remote
    def show(x: int = 0):
        print(x + 1)

    (app := typer.Typer()).command()(show)
    assert TyperRunner().invoke(app, ["--x", "4"]).output == "5\n"


def test_doctest_finds_its_examples():
    assert doctest.testmod(sys.modules[__name__]) == (0, 1)


def test_the_forms_of_ddpw_work_and_no_library_is_loaded(here):
    assert here.python("""
        from ddpw_hpc.platform import Platform, Device
        from ddpw_hpc.wrapper import Wrapper, wrapper as decorator
        import ddpw_hpc
        out(ddpw_hpc.wrapper is decorator and Device is ddpw_hpc.Device)
        calls = Wrapper(Platform(device="cpu", ipc_groups=None))
        out(calls.start(target=lambda x, **ours: x, x=1).result())
        out(calls.start(lambda target: target, target=2).result())
        out(calls.run(abs, -3))
        out([name for name in ("hydra", "omegaconf", "joblib") if name in sys.modules])
    """) == [True, 1, 2, 3, []]


@pytest.mark.slow
def test_stacked_and_recursive_tasks_run_as_jobs(here):
    assert here.python("""
        import functools
        @remote
        @functools.cache
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
        class Model:
            @remote
            @classmethod
            def name(cls): return cls.__name__
        @remote
        def depth(n): return 1 + depth.run(n - 1) if n else 0
        if __name__ == "__main__":
            out([fib.run(50), remote(lambda: fib(50)).run(), Model.name.run(), depth.run(1)])
    """) == [12586269025, 12586269025, "Model", 1]
