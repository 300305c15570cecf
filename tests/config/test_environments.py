"""A project's dependencies: read on the caller's side, then installed by real pip and uv."""

import dataclasses
import json
import os
import queue
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from uv import find_uv_bin

from ddpw_hpc.control.config import requirements
from ddpw_hpc.spec.errors import DdpwError
from ddpw_hpc.store.home import Home
from ddpw_hpc.targets import environments
from ddpw_hpc.targets.environments import Recipe

from ..wheels import offline, wheel

UV = find_uv_bin()
R, P = "requirements.txt", "pyproject.toml"
HEAD = '[project]\nname = "My_Model"\nversion = "1"\n'


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def read(root, files):
    """The recipe as a host receives it."""
    recipe = requirements.read(write(root, files))
    received = Recipe(**json.loads(json.dumps(dataclasses.asdict(recipe))))
    assert (received, received.digest) == (recipe, recipe.digest)
    return received


def test_included_files_become_one_list(tmp_path):
    files = {
        R: "-rneeds\\base.txt\n--constraint=needs/pins.txt\n-i https://u:${KEY}@x.test/s --pre\n"
        "-e git+ssh://git@x.test/b.git@v1#egg=b\n-f /opt/wheels\n",
        "needs/base.txt": "a>=1  # https://u:hunter2@x.test\n-r ../requirements.txt\n",
        "needs/pins.txt": "a<2\nddpw-hpc[torch]==1\n",
    }
    assert read(tmp_path, files).files == {
        R: "a>=1\n--index-url https://u:${KEY}@x.test/s\n--pre\n"
        "git+ssh://git@x.test/b.git@v1#egg=b\n--find-links /opt/wheels\n",
        "constraints.txt": "a<2\n",
    }


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-e .", ["a>=1"]),
        ("./", ["a>=1"]),
        ("-e file:.", ["a>=1"]),
        ("-e git+https://u:hunter2@x.test/m.git@abc#egg=my_model", ["a>=1"]),
        ('-e ".[all]"', ["a>=1", "b"]),
        (".[GPU] ; os_name == 'nt'", ['a>=1; os_name == "nt"', 'b; os_name == "nt"']),
        ("-e .\na==1 \\\n  --hash=sha256:00", ["a==1 --hash=sha256:00"]),
        ("DDPW_hpc>=0.1\nddpw-hpc-extras", ["ddpw-hpc-extras"]),
        ("ddpw-hpc @ file:///somewhere\n-e tool\ndist/ddpw_hpc-1-py3-none-any.whl", []),
        ("git+https://x.test/me/ddpw_hpc.git@main", []),
        ("ddpw-hpc[torch]", ["numpy", "torch>=2.3"]),
    ],
)
def test_what_travels_with_the_job_is_not_installed(tmp_path, line, expected):
    project = HEAD + 'dependencies = ["a>=1", "ddpw-hpc"]\n[project.optional-dependencies]\n'
    project += 'gpu = ["b"]\nall = ["my-model[gpu,all]"]\n'
    files = {R: line, P: project, "tool/" + P: '[project]\nname = "ddpw_hpc"'}
    assert sorted(read(tmp_path, files).files[R].splitlines()) == expected


def test_dependencies_that_a_build_tool_supplies(tmp_path):
    project = HEAD + 'dynamic = ["dependencies"]\n[tool.setuptools.dynamic]\n'
    files = {P: project + 'dependencies = {file = "in.txt"}', "in.txt": "a\n"}
    assert read(tmp_path / "listed", files).files == {R: "a\n"}
    unknown = read(tmp_path / "unknown", {R: "-e .\na", "setup.py": ""})
    assert unknown.files == {R: "a\n"}
    assert "line 1: the project is not installed" in unknown.notes[0]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, "no uv.lock, requirements.txt or pyproject.toml"),
        ({R: "a\n\n-e ../other"}, "line 3: ../other is on this machine"),
        ({R: "a @ file:///tmp/build/a"}, "cannot travel"),
        ({R: "a-1-py3-none-any.whl"}, "cannot travel"),
        ({R: "-f wheels"}, "cannot travel"),
        ({R: "-r ../other.txt"}, "outside the project"),
        ({R: "-r gone.txt"}, "gone.txt: No such file"),
        ({R: "-r https://u:hunter2@x.test/r.txt"}, "Save it in the project"),
        ({R: "torch=2.3=cuda"}, "not a requirement"),
        ({R: "--index_url x"}, "Did you mean '--index-url'"),
        ({R: "-i https://u:hunter2@x.test/s"}, "password"),
        ({R: "a @ git+https://hunter2@x.test/a"}, "password"),
        ({R: "a b https://u:hunter2@x.test/a ?"}, "line 1"),
        ({P: HEAD + 'dependencies = ["a @ https://u:hunter2@x.test/a.zip"]'}, "password"),
        ({P: HEAD + 'dependencies = "a"'}, r"must be a \[list\]"),
        ({P: HEAD + 'dynamic = ["dependencies"]'}, "leaves them to its build tool"),
        ({P: '[tool.poetry.dependencies]\na = "1"'}, "does not list dependencies"),
        ({P: HEAD + 'requires-python = "3.10"'}, "requires-python"),
        ({P: HEAD + 'dependencies = ["a"]\n[tool.uv.sources]\na = {path = "../a"}'}, "uv lock"),
        ({"uv.lock": "version = 1"}, "no pyproject.toml beside it"),
        ({"uv.lock": "version = 1", P: HEAD}, "not a lock that uv wrote"),
        ({"uv.lock": 'url = "https://u:hunter2@x.test/a"', P: HEAD}, "password"),
    ],
)
def test_refusals_name_the_cause_and_no_password(tmp_path, files, expected):
    with pytest.raises(DdpwError, match=expected) as caught:
        read(tmp_path, files)
    assert "hunter2" not in str(caught.value)


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(
                ["a", "B_c[x,y]>=1,<2", "d ; os_name == 'nt'", "e @ https://x.test/#f"]
            ),
            st.sampled_from(["", "  ", "\t", "# é \\\n", "\n\n", "\\\n", "\xa0"]),
            st.sampled_from(["", " ", "\t# -e ../x", " \\\n"]),
        )
    ),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_how_a_file_is_saved_does_not_matter(lines, encoding, end):
    text = "\n".join(before + line + after for line, before, after in lines).replace("\n", end)
    with tempfile.TemporaryDirectory() as root:
        recipe = read(Path(root), {R: text.encode(encoding)})
    assert recipe.files == {R: "".join(f"{line}\n" for line, _, _ in lines)}


PIECES = ["-e", "-r", "-c", "-i", "--hash", "https://u:hunter2@x.test/", "file:", "ddpw-hpc", "%00"]


@given(st.lists(st.sampled_from([*PIECES, *" \n\\#;@[]./='\"a~\0", "a" * 300]), max_size=8))
def test_any_file_is_read_or_refused_and_keeps_its_password(pieces):
    with tempfile.TemporaryDirectory() as root:
        try:
            outcome = repr(read(Path(root), {R: "".join(pieces)}))
        except DdpwError as error:
            outcome = str(error)
            assert outcome.startswith("requirements.txt, line ")
    assert "hunter2" not in outcome


def test_requires_python_agrees_with_packaging():
    bounds = product(["<", "<=", ">", ">=", "~=", "==", "!= "], ["3.10", "3.11.0", "3.11.1"])
    clauses = [*map("".join, bounds), "==3.*", "==3.11.*", "!=3.10.*", "<4"]
    for wanted in map(", ".join, product(clauses, repeat=2)):
        for version in product([3], [9, 10, 11, 12], [0, 1, 2]):
            expected = ".".join(map(str, version)) in SpecifierSet(wanted)
            assert environments.allows(wanted, list(version)) == expected, (wanted, version)


class Host:
    """A machine with a few wheels, no network, and no uv until it is given one."""

    def __init__(self, path):
        self.path, self.home, self.said = path, Home(path / "ddpw"), []
        self.wheels = path / "wheels"
        wheel(self.wheels, "alpha", requires=["beta"])
        wheel(self.wheels, "beta", "1.0")
        wheel(self.wheels, "beta", "2.0")

    def command(self, name, script):
        path = write(self.path, {name: f"#!/bin/sh\n{script}\n"}) / name
        path.chmod(0o755)
        return path

    def add_uv(self, folder=".local/bin", first=""):
        return self.command(f"{folder}/uv", f'{first}\nexec {UV} "$@"')

    def build(self, recipe, python=sys.executable):
        return environments.build(recipe, self.home, str(python), self.said.append)


@pytest.fixture
def host(tmp_path, monkeypatch):
    host = Host(tmp_path / "a host")
    host.path.joinpath("bin").mkdir()
    (tmp_path / "wheels").symlink_to(host.wheels)  # Both installers split their lists at spaces.
    variables = {"HOME": str(host.path), "PATH": str(host.path / "bin")}
    for name, value in (offline(tmp_path / "wheels") | variables).items():
        monkeypatch.setenv(name, value)
    return host


def installed(python):
    site = next(Path(python).parents[1].glob("lib/*/site-packages"))
    names = {path.stem for path in site.glob("*.dist-info")}
    return {name for name in names if not name.startswith(("pip-", "setuptools-"))}


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_environment_is_built_once(host, tmp_path, monkeypatch, capfd, installer):
    if installer == "uv":
        host.add_uv(".cargo/bin")
    # A cluster's modules set this, and pip would take what it finds there as installed.
    monkeypatch.setenv("PYTHONPATH", str(wheel(tmp_path / "module", "beta", "0.5")))
    wheel(host.wheels, "beta", "1.5rc1")
    project = HEAD + 'dependencies = ["alpha", "ddpw-hpc"]'
    files = {R: "--pre\n--trusted-host x.test\n-e .\n-c pins", "pins": "beta<2", P: project}
    recipe = read(tmp_path / "project", files)
    python = host.build(recipe)
    assert installed(python) == {"alpha-1.0", "beta-1.5rc1"}
    assert subprocess.check_output([python, "-c", "import alpha; print(alpha.VERSION)"]) == b"1.0\n"
    assert f"Installing with {installer}." in host.said
    assert capfd.readouterr() == ("", "")
    host.said.clear()
    assert host.build(recipe, python) == python
    assert host.said == [f"Reusing {Path(python).parents[1]}."]
    other = host.build(read(tmp_path / "project", {R: "# Nothing yet."}))
    assert other != python
    assert "lists nothing to install" in host.said[1]
    assert installed(other) == set()


@pytest.mark.parametrize("has_uv", [True, False])
def test_a_lock_gives_its_versions(host, tmp_path, has_uv):
    project = HEAD + 'dependencies = ["alpha >= 1.0", "ddpw-hpc"]\n[dependency-groups]\n'
    project += 'dev = ["linter"]\n[build-system]\nrequires = ["absent"]\n[tool.uv.sources]\n'
    project += 'ddpw-hpc = {path = "../ddpw-hpc"}\nlinter = {path = "../linter"}\n'
    for name in ("ddpw-hpc", "linter"):
        write(tmp_path / name, {P: f'[project]\nname = "{name}"\nversion = "1"'})
    root = write(tmp_path / "project", {P: project, R: "not-this"})
    lock = [UV, "lock", "-q", "--python", sys.executable]
    subprocess.run(lock, cwd=root, check=True)
    recipe = read(root, {})
    assert read(root, {P: project + "[tool.ruff]\nfix = true"}).digest == recipe.digest
    wheel(host.wheels, "beta", "3.0")
    if has_uv:
        host.add_uv("bin")
    else:
        wheel(host.wheels, "uv", scripts={"uv": f'#!/bin/sh\nexec {UV} "$@"\n'})
    assert installed(host.build(recipe)) == {"alpha-1.0", "beta-2.0"}
    with pytest.raises(DdpwError, match=r"older than pyproject\.toml's 'alpha >= 2'"):
        read(root, {P: project.replace(">= 1.0", ">= 2")})
    write(root, {P: project.replace('"ddpw-hpc"]', '"linter"]')})
    subprocess.run(lock, cwd=root, check=True)
    with pytest.raises(DdpwError, match=r"linter \(\.\./linter\) is on this machine"):
        read(root, {})


def test_uv_looks_past_an_extra_index_that_is_behind(host, tmp_path, monkeypatch):
    host.add_uv()
    monkeypatch.delenv("UV_FIND_LINKS")
    monkeypatch.setenv("UV_CONFIG_FILE", str(write(tmp_path, {"uv.toml": ""}) / "uv.toml"))
    for index, version in (("main", "2.0"), ("extra", "1.0")):
        file = wheel(tmp_path / index / "beta", "beta", version)
        write(file.parent, {"index.html": f'<a href="{file.name}">{file.name}</a>'})
    text = f"-i {tmp_path.as_uri()}/main\n--extra-index-url {tmp_path.as_uri()}/extra\nbeta>1"
    assert installed(host.build(read(tmp_path / "project", {R: text}))) == {"beta-2.0"}


def test_failures_say_why_and_leave_nothing(host, tmp_path):
    host.add_uv(first="echo Asking https://u:hunter2@x.test/s")
    recipe = read(tmp_path / "project", {R: "alpha\ngamma"})
    with pytest.raises(DdpwError, match=r"(?s)uv failed with exit code.*gamma") as caught:
        host.build(recipe)
    assert "hunter2" not in f"{caught.value} {host.said}"
    assert [path.suffix for path in host.home.area("envs").iterdir()] == [".lock"]
    with pytest.raises(DdpwError, match=r"Cannot run python9: No such file"):
        host.build(recipe, "python9")
    with pytest.raises(DdpwError, match=r"needs Python <3\.9, and"):
        host.build(read(tmp_path / "old", {P: HEAD + 'requires-python = "<3.9"'}))
    wheel(host.wheels, "gamma")
    assert "gamma-1.0" in installed(host.build(recipe))


@pytest.mark.slow
def test_a_python_without_pip(host, tmp_path):
    def without(*modules):
        hide = f"import sys; sys.modules.update(dict.fromkeys({modules}))"
        write(tmp_path, {f"{len(modules)}/sitecustomize.py": hide})
        return host.command("py", f'PYTHONPATH={tmp_path}/{len(modules)} {sys.executable} "$@"')

    recipe = read(tmp_path / "project", {R: "beta"})
    with pytest.raises(DdpwError, match=r"neither ensurepip nor pip.*Put uv in ~/\.local/bin"):
        host.build(recipe, without("pip", "ensurepip"))
    assert installed(host.build(recipe, without("pip"))) == {"beta-2.0"}


def test_builders_wait_for_the_installer_of_one_that_was_killed(host, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    stall = f': > "$UV_PROJECT_ENVIRONMENT/half"; exec 8<> {gate}; echo stalled; read _ <&8; exit 1'
    host.add_uv(first=f'if [ "$STALL" ]; then {stall}; fi')
    recipe = read(tmp_path / "project", {R: "alpha"})
    code = (
        "import sys; from ddpw_hpc.targets.environments import *\n"
        f"build({recipe!r}, Home(Path({str(host.home.path)!r})), sys.executable, print)"
    )
    command, env = [sys.executable, "-u", "-c", code], os.environ | {"STALL": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as first:
        assert "stalled\n" in first.stdout
        first.kill()
    said = queue.SimpleQueue()
    with ThreadPoolExecutor() as pool:
        arguments = (recipe, host.home, sys.executable, said.put)
        builds = [pool.submit(environments.build, *arguments) for _ in range(2)]
        try:
            assert {said.get(), said.get()} == {"Waiting for another build of this environment."}
        finally:
            gate.write_text("\n")
    (python,) = {build.result() for build in builds}
    assert installed(python) == {"alpha-1.0", "beta-2.0"}
    assert not (Path(python).parents[1] / "half").exists()
    words = [said.get().split()[0] for _ in range(said.qsize())]
    assert (words.count("Building"), words.count("Reusing")) == (1, 1)
