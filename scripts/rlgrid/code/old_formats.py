"""Reading what formats 1 and 2 stored about code, in the terms of the present.

Format 1 had no snapshots. Format 2 had snapshots of code alone, no reads.json, and one history.json
for its keeps, which `keeps.py` reads. `runs/snapshot.py` upgrades the snapshots' manifests.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from rlgrid import UserError
from rlgrid.code.draft import SnapshotDraft
from rlgrid.files import Damaged, fingerprint, read_json
from rlgrid.runs import codec, commits
from rlgrid.runs.call_records import CallRecord
from rlgrid.runs.file_kinds import is_code
from rlgrid.runs.folder import RUNS, RunFolder
from rlgrid.runs.reads import Reads
from rlgrid.runs.records import Result
from rlgrid.runs.snapshot import MANIFEST, SNAPSHOTS, Snapshot

HISTORY = SNAPSHOTS / "history.json"


def write_missing_reads(draft: SnapshotDraft, root: Path) -> None:
    """Give each run of format 1 a reads.json, as if the draft's code had made it.

    A run of the built-in trainer has read none of that, unless its env or params name a module.
    """
    everything = Reads.of_snapshot(draft.snapshot)
    files = {name: seen for name, seen in everything.files.items() if is_code(name)}
    all_code, no_code = replace(everything, files=files), Reads(everything.root)
    modules = {Path(name).parts[0].removesuffix(".py") for name in files if name.endswith(".py")}
    for path in (root / RUNS).glob("*/*/*/attempts.json"):
        folder = RunFolder(root, str(path.parent.relative_to(root / RUNS)))
        with suppress(UserError, OSError, ValueError):
            if "code" in codec.read_json_quickly(str(folder.run_json)) or Reads.read(folder):
                continue
            draft.save()
            run = folder.read_run()
            imports = modules.intersection(re.findall(r"(\w+)[.:]", f"{run.env} {run.params}"))
            reads = all_code if imports or not run.is_built_in else no_code
            reads.write(folder)


def changed_between_commits(
    results: Iterable[Result], files: set[str], root: Path
) -> Iterator[str]:
    """Yield those of `files` that differ between the commits of results without a snapshot.

    If git cannot compare two commits, yield "commits A and B" in place of their files.
    """
    if not files:
        return
    old = [result for result in results if not result.code]
    ids = sorted({commit.removesuffix("-dirty") for result in old for commit in result.commits})
    for first, second in pairwise(ids):
        changed = commits.changed_between(root, first, second)
        if changed is None:
            yield f"commits {first[:10]} and {second[:10]}"
        else:
            yield from files.intersection(changed)


def reads_of_snapshot(id: str, root: Path) -> Reads | None:
    """Return a whole snapshot as the reads of a job that recorded none, whatever its format."""
    if not (snapshot := Snapshot.read(root, id)):
        return None
    reads = Reads.of_snapshot(snapshot)
    with suppress(Damaged, LookupError, TypeError):
        for name in read_json(root / HISTORY)["outputs"]:  # what runs of format 2 wrote
            reads.files.pop(name, None)
    return reads


def reads_of_version(version: str, root: Path) -> Reads | None:
    """Return the reads of the snapshot of format 2 that has this version of the code, or None.

    A tuning's ledger was then called NAME-VERSION.json. In later names, that part has a dash.
    """
    if "-" in version:
        return None
    for path in (root / SNAPSHOTS).glob(f"*/{MANIFEST}"):
        with suppress(Damaged, LookupError, TypeError):
            if fingerprint(read_json(path)["files"])[:12] == version:
                return reads_of_snapshot(path.parent.name, root)
    return None


def is_call_of_format_2(call: CallRecord) -> bool:
    return not call.time  # that format stored no time


def without_superseded_calls(calls: list[CallRecord]) -> list[CallRecord]:
    """Leave out each call of format 2 after which there was another with the same name."""
    newer = {call.output for call in calls if not is_call_of_format_2(call)}
    return [call for call in calls if not (is_call_of_format_2(call) and call.output in newer)]
