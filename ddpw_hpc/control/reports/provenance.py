"""What a job ran: its command line, its code and its software, and what each launch used."""

from __future__ import annotations

import dataclasses
import json
import shlex
from collections.abc import Iterator
from typing import Any

from ...machine import redaction
from ...spec.messages import plural, printable
from ...store import history, manifests, records
from ...store.folder import JobFolder, Launch
from ...store.schema import Manifest
from ...store.trials import count_of, read_parameters

_WELL_KNOWN = ("torch", "jax", "tensorflow", "lightning", "transformers", "ray", "numpy")
_LONGEST_COMMAND = 400
_MOST_LAUNCHES = _MOST_TRIALS = 10


def _code(job: JobFolder) -> dict[str, Any]:
    code, origin = job.manifest.code, history.origin_of(job)
    return {
        "commit": code.commit,
        "branch": code.branch,
        "no_commit": origin.no_commit if origin else "",
        "uncommitted": sorted(origin.changed + origin.deleted) if origin and code.commit else None,
    }


def _software(launch: Launch) -> dict[str, Any] | None:
    software = history.software_of(launch)
    return dataclasses.asdict(software) if software else None


def _first_origin(job: JobFolder) -> history.Origin | None:
    return records.read(job.path / history.ORIGIN, history.Origin)


def of(job: JobFolder) -> dict[str, Any]:
    """Return the job's command line, and the code and the software of its latest launch."""
    origin = _first_origin(job)
    software = next(filter(None, map(_software, reversed(job.launches()))), None)
    return {
        "command_line": origin.command if origin else None,
        "arguments": origin.arguments if origin else {},
        **_code(job),
        "software": software,
    }


def launches(job: JobFolder) -> list[dict[str, Any]]:
    """Return what each launch used, and what it changed from the one before."""
    rows, before = [], job.original
    for launch in map(Launch.listed, job.launches()):
        own, end, handle = launch.manifest, launch.end(), launch.handle()
        fields, software = redaction.in_value(own.platform), history.software_of(launch)
        rows.append(
            {
                "number": launch.number,
                "state": end.state if end else None,
                "slurm_id": handle.slurm_id if handle else None,
                "attempts": [attempt.number for attempt in launch.attempts()],
                "platform": fields,
                "changes": {
                    name: fields.get(name)
                    for name in manifests.differing(before.platform, own.platform)
                },
                "refreshed": own.code_folder != before.code_folder,
                "commit": own.code.commit,
                "branch": own.code.branch,
                "python": software.python if software else None,
            }
        )
        before = own
    return rows


def lines(job: JobFolder) -> Iterator[str]:
    """Yield the lines of a job's status that say what ran."""
    ran = of(job)
    if ran["command_line"]:
        text = printable(shlex.join(ran["command_line"]))
        yield f"Command: {text[:_LONGEST_COMMAND]}{' ...' * (len(text) > _LONGEST_COMMAND)}"
    if ran["commit"]:
        branch = f" on {ran['branch']}" if ran["branch"] else ""
        changes = "" if ran["uncommitted"] is None else ", with no uncommitted changes"
        if count := len(ran["uncommitted"] or ()):
            changes = (
                f", with uncommitted changes to {plural(count, 'file')} (`ddpw diff {job.id}`)"
            )
        yield f"Code: commit {ran['commit'][:12]}{branch}{changes}."
    elif ran["no_commit"]:
        yield f"Code: no commit, because {ran['no_commit']}."
    if software := ran["software"]:
        versions = software["libraries"]
        named = ", ".join(f"{name} {versions[name]}" for name in _WELL_KNOWN if name in versions)
        amount = f"{len(versions)} {'library' if len(versions) == 1 else 'libraries'}"
        yield (
            f"Python: {software['python']} ({software['executable']}), with {amount}"
            f"{f', among them {named}' * bool(named)}."
            + " The command may have started another."
            * (not software["is_certain"])
        )
    if job.current().number:
        yield from _launch_lines(job)


def _launch_lines(job: JobFolder) -> Iterator[str]:
    rows = launches(job)
    names = list(dict.fromkeys(name for row in rows for name in row["changes"]))
    was_refreshed = any(row["refreshed"] for row in rows)
    for row in rows[-_MOST_LAUNCHES:]:
        used = [f"{name}={_shown(row['platform'].get(name))}" for name in names]
        if was_refreshed:
            commit = f" at commit {row['commit'][:12]}" if row["commit"] else ""
            which = (
                "refreshed" if row["refreshed"] else "the same" if row["number"] else "submitted"
            )
            used.append(f"{which} code{commit}")
        slurm = f" (Slurm job {row['slurm_id']})" if row["slurm_id"] else ""
        what = ", ".join(used) or "as submitted"
        yield f"Launch {row['number']}{slurm}: {what}; {row['state'] or 'not ended'}."


def _shown(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "unset" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def _flat(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields with a key for each entry of a dict, such as `env.NAME`."""
    flat = {name: value for name, value in fields.items() if not isinstance(value, dict)}
    tables = ((name, value) for name, value in fields.items() if isinstance(value, dict))
    return flat | {f"{name}.{key}": item for name, table in tables for key, item in table.items()}


def _pairs(one: dict[str, Any], other: dict[str, Any]) -> dict[str, list[Any]]:
    """Return both values of each key that differs. They are compared before secrets are hidden."""
    shown = [_flat(redaction.in_value(side)) for side in (one, other)]
    names = manifests.differing(_flat(one), _flat(other))
    return {name: [side.get(name) for side in shown] for name in names}


def _task(job: JobFolder) -> dict[str, Any]:
    manifest, origin = job.manifest, _first_origin(job)
    return {
        "task": f"{manifest.name} ({manifest.kind})",
        "folder": manifest.cwd,
        "argument": origin.arguments if origin else {},
        "trials": count_of(job) if manifest.sweep else None,
    }


def _argv(manifest: Manifest) -> str:
    return shlex.join(redaction.in_words(manifest.argv))


def differences(one: JobFolder, other: JobFolder) -> dict[str, dict[str, list[Any]]]:
    """Return how two jobs differ, apart from their files. Each item has both jobs' values."""
    jobs, arguments = (one, other), _pairs(_task(one), _task(other))
    if one.manifest.argv != other.manifest.argv:
        arguments["command"] = [_argv(job.manifest) for job in jobs]
    if one.manifest.sweep and other.manifest.sweep:
        rows = enumerate(zip(*map(read_parameters, jobs), strict=False))
        unlike = [(index, pair) for index, pair in rows if pair[0] != pair[1]]
        for index, pair in unlike[:_MOST_TRIALS]:
            arguments[f"trial {index}"] = [redaction.in_value(row) for row in pair]
        if unlike[_MOST_TRIALS:]:
            arguments["trials that differ"] = [len(unlike)] * 2
    # The record of a large argument is shortened, so only the pickles can tell that it differs.
    if not arguments and all(job.payload.exists() for job in jobs):
        import hashlib

        digests = [hashlib.sha256(job.payload.read_bytes()).hexdigest()[:12] for job in jobs]
        arguments |= {"pickled task and arguments": digests} if len(set(digests)) > 1 else {}
    ran = [of(job) for job in jobs]
    found = [side["software"] for side in ran]
    versions = [{"Python": one["python"], **one["libraries"]} for one in found if one]
    return {
        "code": _pairs(*({key: side[key] for key in ("commit", "branch")} for side in ran)),
        "arguments": arguments,
        "resources": _pairs(*(job.manifest.platform | {"target": job.where} for job in jobs)),
        "software": _pairs(*versions) if len(versions) == 2 else {},
    }


def difference_lines(found: dict[str, dict[str, list[Any]]]) -> Iterator[str]:
    for title, items in found.items():
        yield from [f"{title.capitalize()}:"] * bool(items)
        for name, (old, new) in items.items():
            change = (
                _shown(old) if name == "trials that differ" else f"{_shown(old)} -> {_shown(new)}"
            )
            yield printable(f"  {name}: {change}")
