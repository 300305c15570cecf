"""`ddpw diff`."""

import dataclasses
import sys
from typing import Annotated

import typer

from ..control.bundle import patches
from ..control.reports import provenance
from ..spec.errors import DdpwError
from ..spec.messages import printable, say
from ..store.home import Home
from . import output
from .output import AsJson, Key

Other = Annotated[
    str | None, typer.Argument(metavar="[OTHER]", help="A job to compare the first one with.")
]


def diff(key: Key, other: Other = None, as_json: AsJson = False) -> None:
    """Print a job's uncommitted changes, or how two jobs differ.

    The changes are a patch for `git apply`. Secrets and ignored files are left out of it.
    """
    job, found, why_no_code = Home.default().find(key), {}, ""
    if other is None:
        patch = patches.against_commit(job)
        nothing = f"job {job.id} had no changes against commit {job.manifest.code.commit}."
    else:
        second = Home.default().find(other)
        found = provenance.differences(job, second)
        nothing = f"jobs {job.id} and {second.id} do not differ in anything that was recorded."
        try:
            patch = patches.between(job, second)
        except DdpwError as error:
            patch, why_no_code = patches.Patch(), f"their files cannot be compared. {error}"
    if as_json:
        output.print_json(found | dataclasses.asdict(patch) | {"note": why_no_code})
        return
    text = "".join(f"{line}\n" for line in provenance.difference_lines(found)) + patch.text
    # A patch must keep its bytes, whatever the locale.
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    sys.stdout.buffer.flush()
    for name, why in patch.left_out.items():
        say(f"{printable(name)} differs, and is left out because {why}.")
    for name in patch.masked:
        say(f"what looks like a secret in {printable(name)} is shown as ***.")
    if why_no_code or not (text or patch.left_out):
        say(why_no_code or nothing)
