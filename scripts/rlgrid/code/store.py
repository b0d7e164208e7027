"""results/code/: the snapshots, and what has been learnt or declared about them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from rlgrid.files import Damaged, read_json, write_json
from rlgrid.runs.job_folder import LOCKS, JobFolder, read_record
from rlgrid.runs.lock import Lock
from rlgrid.runs.snapshot import SNAPSHOTS

HISTORY = SNAPSHOTS / "history.json"


@dataclass
class History:
    used: list[str] = field(default_factory=list)  # the snapshots that calls chose; latest last
    # Each `rlgrid keep`: its `date`, the changed `files`, an `old` snapshot and its `new` ones.
    kept: list[dict[str, list[str]]] = field(default_factory=list)
    # Files that look like code, but are "written" by trainers, or came while they trained and are
    # "unused". Those are code again once something asks for them, as with a new option for Hydra.
    outputs: dict[str, str] = field(default_factory=dict)
    # By study: when a call began to train, until its outputs have been looked for.
    training: dict[str, float] = field(default_factory=dict)

    @staticmethod
    def read(root: Path) -> "History":
        stored = read_json(root / HISTORY)
        return History() if stored is None else read_record(History, stored, root / HISTORY)

    @staticmethod
    @contextmanager
    def changing(root: Path) -> Iterator["History"]:
        with Lock(root / LOCKS / ".code").held("a change to the history of the code"):
            yield (history := History.read(root))
            write_json(root / HISTORY, asdict(history))


def snapshots_of(folder: JobFolder, history: History) -> set[str]:
    """Those that the job has used or will, and those that `rlgrid keep` has made equal to them."""
    found = {attempt.provenance.get("code") for attempt in folder.read_attempts()}
    with suppress(Damaged):
        found.add(folder.snapshot)
    for entry in history.kept:
        found.update(entry["new"] if found.intersection(entry["old"]) else [])
    return set(filter(None, found))
