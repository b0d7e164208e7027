"""What a tuning has drawn, seen and decided, so that no later call or release decides otherwise."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from rlgrid import UserError
from rlgrid.adaptive.looks import Look
from rlgrid.adaptive.search import Search
from rlgrid.files import Damaged, read_json, write_json
from rlgrid.runs.reads import Reads
from rlgrid.runs.records import FORMAT
from rlgrid.study.relatives import LEDGERS
from rlgrid.study.tunings import Evidence, Params


class Entry(NamedTuple):
    run: str
    score: float | None  # None if the trial has lost
    percent: float  # of the run's steps, that it trained for this score
    late: float = 0  # as in `Seen`


@dataclass
class Ledger:
    path: Path
    params: list[Params] = field(default_factory=list)  # by trial
    scores: dict[Look, Entry] = field(default_factory=dict)
    ended: dict[float, Search] = field(default_factory=dict)  # by budget
    # So that the search stands, or is outdated, even once its trials' folders are gone:
    reads: dict[str, Reads] = field(default_factory=dict)  # by run
    seconds: dict[str, float] = field(default_factory=dict)  # of training, by run
    steps: dict[str, int] = field(default_factory=dict)  # of the trials, by ENV/MODEL

    @staticmethod
    def read(path: Path) -> "Ledger":
        try:
            if not (stored := read_json(path)):
                return Ledger(path)
            scores = {Look(*look): Entry(*entry) for look, entry in stored["scores"]}
            ended = {budget: _search(search) for budget, search in stored["ended"]}
            reads = {run: Reads(**own) for own, runs in stored.get("reads", []) for run in runs}
            known = reads, stored.get("seconds", {}), stored.get("steps", {})
            return Ledger(path, stored["params"], scores, ended, *known)
        except (Damaged, LookupError, TypeError, ValueError):
            advice = "Delete it: the trials' logs give it again, and lost trials are tried anew."
            raise UserError(f"{path} is damaged. {advice}") from None

    def add_to_stored(self) -> None:
        """Another study, with another budget, may be writing too."""
        stored = Ledger.read(self.path)
        params = max(self.params, stored.params, key=len)
        scores = stored.scores | self.scores
        ended = {
            budget: search
            for budget, search in stored.ended.items()
            if all(stored.scores.get(look) == scores.get(look) for look in search.looks)
        } | self.ended
        known = stored.reads | self.reads, stored.seconds | self.seconds, self.steps
        Ledger(self.path, params, scores, ended, *known).write()

    def write(self) -> None:
        """While all trials lose, the fault is hardly theirs, so the next call tries them again."""
        if any(entry.score is not None for entry in self.scores.values()):
            ended = [(budget, vars(search)) for budget, search in self.ended.items()]
            stored = {"params": self.params, "scores": list(self.scores.items()), "ended": ended}
            groups: dict[str, tuple[object, list[str]]] = {}
            for run, reads in self.reads.items():
                groups.setdefault(reads.id, (reads.stored(), []))[1].append(run)
            known = {"reads": list(groups.values()), "seconds": self.seconds, "steps": self.steps}
            write_json(self.path, {"format": FORMAT, **stored, **known})
        else:
            self.path.unlink(missing_ok=True)


def forget(runs: Collection[str], root: Path) -> None:
    """Their scores, as they are to train again, and what was decided on those."""
    for ledger in map(Ledger.read, (root / LEDGERS).glob("*.json") if runs else ()):
        kept = {look: entry for look, entry in ledger.scores.items() if entry.run not in runs}
        if kept != ledger.scores:
            reads = {run: own for run, own in ledger.reads.items() if run not in runs}
            replace(ledger, scores=kept, ended={}, reads=reads).write()


def _search(stored: dict[str, Any]) -> Search:
    looks = [Look(*look) for look in stored["looks"]]
    merits = {int(trial): merit for trial, merit in stored["merits"].items()}
    evidence = Evidence(*stored.get("evidence", ()))
    return Search(stored["params"], looks, stored["ranking"], merits, stored["done"], evidence)
