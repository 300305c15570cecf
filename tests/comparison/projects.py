"""Small projects, laid out as research code usually is, and the commands that their users type.

Each is a table of files. Those in `ignored` are written after the commit, and git ignores them.
"""

from dataclasses import dataclass, field


@dataclass
class Project:
    files: dict
    commands: list
    ignored: dict = field(default_factory=dict)
    start: str = "."
    python_path: str = ""


SRC_PACKAGE = Project(
    files={
        "pyproject.toml": '[project]\nname = "seg"\nversion = "1.0"',
        "src/seg/__init__.py": "from ._version import version",
        "src/seg/paths.py": """
            from pathlib import Path
            ROOT = Path(__file__).resolve().parents[2]
            DATA, RUNS = ROOT / "data", ROOT / "runs"
        """,
        "src/seg/data/__init__.py": "",
        "src/seg/data/classes.txt": "cat dog",
        "src/seg/models/__init__.py": "",
        "src/seg/models/unet.py": "depth = 4",
        "src/seg/__main__.py": """
            import importlib, importlib.resources, json, multiprocessing, pkgutil, shutil, sys
            import tarfile, tomllib
            import seg.models
            from seg.paths import DATA, ROOT, RUNS
            from seg.work import load
            print(seg.version, tomllib.load(open(ROOT / "pyproject.toml", "rb"))["project"])
            print(importlib.resources.files("seg.data").joinpath("classes.txt").read_text())
            names = [found.name for found in pkgutil.iter_modules(seg.models.__path__)]
            print(names, [importlib.import_module(f"seg.models.{n}").depth for n in names])
            files = sorted(DATA.rglob("*.csv"))
            print([str(file.relative_to(ROOT)) for file in files], json.load(open(sys.argv[1])))
            shutil.rmtree(RUNS / "last", ignore_errors=True)
            (RUNS / "last").mkdir(parents=True)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(load, files))
            shutil.copy(__file__, RUNS / "last")
            shutil.copy(__file__, RUNS / "last")
            shutil.copytree(ROOT / "configs", RUNS / "last/configs")
            if not (ROOT / "unpacked").exists():
                with tarfile.open(RUNS / "all.tar", "w") as archive:
                    archive.add(ROOT / "configs", "unpacked")
                tarfile.open(RUNS / "all.tar").extractall(ROOT)
                (RUNS / "all.tar").unlink()
                print((ROOT / "unpacked/base.json").resolve().relative_to(ROOT))
        """,
        "src/seg/work.py": """
            from .paths import RUNS
            def load(file):
                (RUNS / "last" / f"{file.stem}.done").touch()
                return file.read_text()
        """,
        "configs/base.json": '{"lr": 0.1}',
        "data/.gitkeep": "",
    },
    ignored={"src/seg/_version.py": "version = 3", "data/a.csv": "1", "data/more/b.csv": "2"},
    commands=[
        ["-m", "seg", "configs/base.json"],
        ["--", "python", "-m", "seg", "configs/base.json"],
    ],
    python_path="src",
)

HYDRA_TEMPLATE = Project(
    files={
        ".project-root": "",
        "src/__init__.py": "",
        "src/net.py": "def build(width): return f'net of {width}'",
        "src/train.py": """
            import logging, os, hydra, rootutils
            rootutils.setup_root(__file__, indicator=".project-root", pythonpath=True)
            @hydra.main(version_base="1.3", config_path="../configs", config_name="train")
            def main(cfg):
                print(cfg.lr, cfg.data, hydra.utils.instantiate(cfg.model), os.environ["SITE"])
                print(os.listdir(cfg.paths.data))
                with open(f"{cfg.paths.logs}/{cfg.lr}/result.txt", "w") as file:
                    file.write(str(cfg.lr))
            if __name__ == "__main__": main()
        """,
        "configs/train.yaml": """
            defaults: [_self_, data: mnist, model: small, optional local: default]
            lr: 0.1
            paths:
              data: ${oc.env:PROJECT_ROOT}/data
              logs: ${oc.env:PROJECT_ROOT}/logs
            hydra:
              run: {dir: "${paths.logs}/${lr}"}
              output_subdir: null
        """,
        "configs/data/mnist.yaml": "size: 28",
        "configs/data/cifar.yaml": "size: 32",
        "configs/model/small.yaml": "_target_: src.net.build\nwidth: 8",
        "configs/local/.gitkeep": "",
    },
    ignored={
        ".env": "SITE=ours",
        "configs/local/default.yaml": "# @package _global_\nlr: 0.5",
        "data/train.npy": "",
    },
    commands=[["src/train.py", "data=cifar"], ["--", "python", "src/train.py", "lr=0.2"]],
)

LOOSE_SCRIPTS = Project(
    files={
        "helpers.py": "scale = 2",
        "params.txt": "3",
        "results.csv": "run,loss\n",
        "exps/small.py": "width = 16",
        "plot.py": "import sys, helpers; print('plot', sys.argv[1:], helpers.scale)",
        "train.py": """
            import argparse, glob, logging, os, runpy, sqlite3, subprocess, sys, tempfile
            import helpers
            parser = argparse.ArgumentParser(fromfile_prefix_chars="@")
            parser.add_argument("epochs"), parser.add_argument("--exp")
            args = parser.parse_args()
            print(sys.argv[1:], args.epochs, runpy.run_path(args.exp)["width"], flush=True)
            os.chdir(os.path.dirname(os.path.abspath(__file__)))
            print(open("../common/vocabulary.txt").read(), sorted(glob.glob("*.*")), flush=True)
            logging.basicConfig(filename="train.log", format="%(message)s")
            logging.warning("began")
            print("a,0.5", file=open("results.csv", "a"), flush=True)
            with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as file:
                file.write("weights")
            os.replace(file.name, "model.pt")
            with sqlite3.connect("study.db") as base:
                base.execute("create table if not exists trials (loss)")
            subprocess.run([sys.executable, "plot.py", "results.csv"], check=True)
            subprocess.run("wc -l results.csv; cat model.pt > copy.pt", shell=True, check=True)
        """,
        "all.sh": """
            set -e
            cd "$(dirname "$0")"
            mkdir -p out
            python train.py @params.txt --exp exps/small.py > out/train.txt
            sed -i s/3/4/ params.txt
            cat out/train.txt params.txt; echo
        """,
        "prepare.sh": "sed -i s/2/5/ helpers.py; python plot.py",
        "../common/vocabulary.txt": "a b",
    },
    commands=[
        ["train.py", "@params.txt", "--exp", "exps/small.py"],
        ["--", "bash", "all.sh"],
        ["--", "bash", "prepare.sh"],
    ],
)

MONOREPO = Project(
    files={
        "libs/core/core/__init__.py": "name = 'core'",
        "assets/prompts/ask.j2": "Why?",
        "projects/rank/Makefile": "train:\n\t@python train.py\n",
        "projects/rank/train.py": """
            import os, subprocess, sys
            from pathlib import Path
            here = os.path.dirname(__file__)
            sys.path.insert(0, os.path.join(here, "..", "..", "libs", "core"))
            sys.path.append("../other")
            import core, sibling
            ask = lambda *words: subprocess.check_output(["git", *words], cwd=here, text=True)
            top = Path(ask("rev-parse", "--show-toplevel").strip())
            print(core.name, sibling.name, ask("log", "--format=%s"), ask("diff", "--stat"))
            print((top / "assets/prompts/ask.j2").read_text(), os.listdir(top.parent / "datasets"))
            print(sorted(name for _, _, names in os.walk(top / "third_party") for name in names))
            os.makedirs(top.parent / "artifacts/rank", exist_ok=True)
            (top.parent / "artifacts/rank/score").write_text("1")
            Path("beside.txt").write_text("2")
            print(Path(here, "beside.txt").read_text())
        """,
        "projects/other/sibling.py": "name = 'sibling'",
        "../datasets/msmarco.tsv": "",
    },
    ignored={"third_party/fast/kernel.so": "", "third_party/fast/weights/w.bin": ""},
    commands=[["train.py"], ["--", "make", "-s", "train"]],
    start="projects/rank",
)

PROJECTS = {
    "src package": SRC_PACKAGE,
    "hydra template": HYDRA_TEMPLATE,
    "loose scripts": LOOSE_SCRIPTS,
    "monorepo": MONOREPO,
}
