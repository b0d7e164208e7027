"""The file of a tuning's trials, scores and decisions, which later calls and releases abide by."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from rlgrid import UserError
from rlgrid.adaptive.method import Search, TrialCheck
from rlgrid.files import Damaged, read_json, write_json
from rlgrid.runs.codec import read_record
from rlgrid.runs.reads import Reads
from rlgrid.runs.records import FORMAT
from rlgrid.study.tunings import LEDGERS, Params


class LedgerScore(NamedTuple):
    """A `CheckScore` as it is stored: with its run, and in the metric's own direction."""

    run: str
    score: float | None
    percent: float
    late: float = 0
    unreached: bool = False  # it missed the threshold of a `steps_to`, and counts as its budget


@dataclass
class Ledger:
    path: Path
    params: list[Params] = field(default_factory=list)  # by trial
    scores: dict[TrialCheck, LedgerScore] = field(default_factory=dict)
    ended: dict[float, Search] = field(default_factory=dict)  # by budget
    # These tell whether the search is still valid, even once its trials' folders are gone.
    reads: dict[str, Reads] = field(default_factory=dict)  # by run
    seconds: dict[str, float] = field(default_factory=dict)  # of training, by run
    steps: dict[str, int] = field(default_factory=dict)  # of the trials, by ENV/MODEL

    @property
    def search(self) -> str:
        """Its file's name without the last part, which tells one study folder's from another's."""
        return self.path.name.rpartition("-")[0]

    @staticmethod
    def read(path: Path) -> "Ledger":
        try:
            if not (stored := read_json(path)):
                return Ledger(path)
            return Ledger(
                path,
                stored["params"],
                scores=_read_scores(stored),
                ended={budget: _read_search(own, path) for budget, own in stored["ended"]},
                reads={run: Reads(**own) for own, runs in stored.get("reads", []) for run in runs},
                seconds=stored.get("seconds", {}),
                steps=stored.get("steps", {}),
            )
        except (Damaged, LookupError, TypeError, ValueError):
            raise UserError(
                f"{path} is damaged. Delete it: the next call scores the trials again from their "
                "logs, and tries those that have lost again."
            ) from None

    def add_to_stored(self) -> None:
        """Merge this ledger into its file, which a study with another budget may write too."""
        stored = Ledger.read(self.path)
        scores = stored.scores | self.scores
        still_valid = {
            budget: search
            for budget, search in stored.ended.items()
            if all(stored.scores.get(check) == scores.get(check) for check in search.checks)
        }
        replace(
            self,
            params=max(self.params, stored.params, key=len),
            scores=scores,
            ended=still_valid | self.ended,
            reads=stored.reads | self.reads,
            seconds=stored.seconds | self.seconds,
        ).write()

    def write(self) -> None:
        """Replace the file, or delete it if every trial so far has lost.

        In that case the fault is hardly the trials' own, so the next call tries them again.
        """
        if all(entry.score is None for entry in self.scores.values()):
            self.path.unlink(missing_ok=True)
            return
        runs_by_reads: dict[str, tuple[object, list[str]]] = {}
        for run, reads in self.reads.items():
            _, runs = runs_by_reads.setdefault(reads.id, (reads.stored(), []))
            runs.append(run)
        stored = {
            "format": FORMAT,
            "params": self.params,
            "scores": [(check, entry[:-1]) for check, entry in self.scores.items()],
            # Apart from the scores, since earlier releases would take a longer entry for damage.
            "unreached": [check for check, entry in self.scores.items() if entry.unreached],
            "ended": [(budget, _stored_search(search)) for budget, search in self.ended.items()],
            "reads": list(runs_by_reads.values()),
            "seconds": self.seconds,
            "steps": self.steps,
        }
        write_json(self.path, stored)


def forget(runs: Collection[str], root: Path) -> None:
    """Remove reset trials' scores from all ledgers, and reopen the searches that had them."""
    if not runs:
        return
    for ledger in map(Ledger.read, (root / LEDGERS).glob("*.json")):
        kept = {check: entry for check, entry in ledger.scores.items() if entry.run not in runs}
        if kept != ledger.scores:
            reads = {run: own for run, own in ledger.reads.items() if run not in runs}
            replace(ledger, scores=kept, ended={}, reads=reads).write()


def _read_scores(stored: dict[str, Any]) -> dict[TrialCheck, LedgerScore]:
    scores = {TrialCheck(*check): LedgerScore(*own) for check, own in stored["scores"]}
    for check in map(TrialCheck._make, stored.get("unreached", [])):
        scores[check] = scores[check]._replace(unreached=True)
    return scores


def _stored_search(search: Search) -> dict[str, Any]:
    # The stored format calls the checks "looks".
    stored = {"looks" if key == "checks" else key: value for key, value in vars(search).items()}
    del stored["plan"]
    return stored


def _read_search(stored: dict[str, Any], path: Path) -> Search:
    return read_record(Search, stored | {"checks": stored["looks"], "plan": ""}, path)
