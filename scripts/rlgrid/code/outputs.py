"""Files that look like code, but that trainers write into the study folder.

Nothing tells who wrote a file, and users edit while runs train. So it takes both the right time,
and code that either writes such a file or has no use for it.
"""

from functools import cached_property
from pathlib import Path

from rlgrid.code.reading import Names
from rlgrid.code.store import History
from rlgrid.files import stamp
from rlgrid.runs.folder import RUNS
from rlgrid.runs.snapshot import Snapshot, name_of

SECONDS_UNRECORDED = 120  # for so long a killed trainer may have outlived its last record


class Outputs:
    def __init__(self, root: Path, history: History) -> None:
        self._root, self._calls, self._used = root, history.training.values(), history.used
        self.found = dict(history.outputs)

    def is_suspect(self, path: Path) -> bool:
        was_found = self.found and name_of(path, self._root) in self.found
        return bool(was_found) or self._changed_in_training(path)

    def includes(self, path: Path, names: Names, was_called: bool) -> bool:
        """`names` are those of all the code that the run can reach."""
        name, is_asked_for = name_of(path, self._root), names.ask_for(path)
        folders = Path(name).parts[:-1]
        is_written = not names.written.isdisjoint([path.name, *folders[:1]])
        might_be_written = is_written or f"*{path.suffix}" in names.written
        if self.found.get(name) != "written" and self._changed_in_training(path):
            is_new = name not in self._in_snapshots
            if is_asked_for and names.mentioned.issuperset(folders[-1:]):
                if is_new and might_be_written and was_called:
                    self.found[name] = "written"
            elif is_written or (is_new and (might_be_written or not is_asked_for)):
                self.found[name] = "unused"
        if self.found.get(name) != "unused":
            return name in self.found
        # As with saved/7/config.yaml, where some other config.yaml is read.
        is_a_namesake = might_be_written and not names.mentioned.issuperset(folders[-1:])
        return is_a_namesake or not is_asked_for

    def _changed_in_training(self, path: Path) -> bool:
        changed = (stamp(path) or (0, 0))[1] / 1e9 if self._calls else 0
        return any(changed > began for began in self._calls) and changed < self._training_ended

    @cached_property
    def _training_ended(self) -> float:
        stamps = filter(None, map(stamp, (self._root / RUNS).glob("*/*/*/attempts.json")))
        return max((changed / 1e9 for _, changed in stamps), default=0) + SECONDS_UNRECORDED

    @cached_property
    def _in_snapshots(self) -> set[str]:
        snapshots = (Snapshot.read(self._root, id) for id in self._used)
        return {name for snapshot in snapshots if snapshot for name in snapshot.files}
