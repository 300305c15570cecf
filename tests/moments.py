"""Choosing when things happen: a command that stops at a given call, a job that ended long ago."""

import itertools
import json

from .sandbox import eventually

_PAUSING = """
import os, re, runpy, sys, time
gate, event, words = sys.argv[1:4]
del sys.argv[1:4]
def hook(name, arguments):
    if name == event and re.search(words, repr(arguments)) and not os.path.exists(gate):
        os.mkdir(gate)
        while not os.path.exists(gate + "/open"): time.sleep(0.02)
sys.addaudithook(hook)
runpy.run_module("ddpw_hpc", run_name="__main__")
"""
_numbers = itertools.count()


def backdate(folder):
    """Make a job's ends and its trials' a year old."""
    for path in (*folder.glob("launch-*/**/end.json"), *folder.glob("trials/*/*.json")):
        record = json.loads(path.read_text())
        if end := record.get("end", record):  # A mirror may keep a claim that has no end.
            end["time"] -= 365 * 86400
            path.write_text(json.dumps(record))


class Paused:
    """The command waits just before its first audit `event` whose arguments match `words`."""

    def __init__(self, box, event, words, command, *arguments):
        self._gate = box.root / f"gate-{next(_numbers)}"
        target = ["--target", box.target] if command in ("run", "submit", "sweep") else []
        line = ["python", "-c", _PAUSING, self._gate, event, words, command, *target, *arguments]
        self._process = box.popen(*line)
        eventually(lambda: self._gate.exists() or self._process.poll() is not None)
        assert self._gate.exists(), self._process.communicate()

    def finish(self, code=0):
        """Let the command go on, and return what it wrote to standard error."""
        (self._gate / "open").touch()
        said = self._process.communicate()[1]
        assert self._process.returncode == code, said
        return said
