"""A run's folder."""

import json
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rlgrid import UserError
from rlgrid.files import Damaged, again_if_stale, fingerprint, read_json, write_json
from rlgrid.metrics import earlier_logs
from rlgrid.runs.job_folder import LOCKS, RESULTS, JobFolder, move, read_record
from rlgrid.runs.lock import Lock
from rlgrid.runs.records import FORMAT, Attempt, Result
from rlgrid.runs.run import HASH_LENGTH, CodeRecord, Run, folder_name, from_stored_form, stored_form

RUNS = RESULTS / "runs"
DRIVERS = RESULTS / ".drivers"
CURVE = "curve.csv"


def stored_children(root: Path) -> dict[str, list[Run]]:
    """By their parent's id, whichever study made them."""
    children: dict[str, list[Run]] = {}
    for path in (root / RUNS).glob("*/*/*/run.json"):
        with suppress(UserError):  # one damaged folder must not stand in the way of the others
            run = RunFolder(root, str(path.parent.relative_to(root / RUNS))).read_run()
            if run.parent_id:
                children.setdefault(run.parent_id, []).append(run)
    return children


def report_folder(root: Path, study_name: str) -> Path:
    return root / RESULTS / "reports" / folder_name(study_name)


class RunFolder(JobFolder):
    """Its id is ENV/MODEL/SEED-HASH."""

    tree = RUNS

    @property
    def stop_timeout(self) -> float:
        return self.read_run().stop_timeout

    @property
    def saves_every(self) -> float:
        return self.read_run().checkpoint_every

    @property
    def code(self) -> CodeRecord | None:
        return self.read_run().code

    @property
    def together(self) -> tuple[str, int] | None:
        """Runs with the same key differ only in their seed, and so many may share a process.

        They train in step, so they must also have been left behind by the same process.
        """
        with suppress(Damaged):
            run = self.read_run()
            if most := run.trainer.get("seeds_per_process"):
                own = {
                    **dict.fromkeys(["seed", "place"]),
                    "parent": bool(run.parent),
                    "shorter": run.extend_from,
                    "code": run.code and run.code["snapshot"],
                    "left_by": run.trainer["resume"] == "continue" and self._last_process(run),
                }
                shared = json.dumps(asdict(run) | own, sort_keys=True)
                return fingerprint(shared)[:HASH_LENGTH], most
        return None

    def _last_process(self, run: Run) -> str | None:
        attempts = self.read_attempts()
        if not attempts and run.shorter:
            attempts = RunFolder(self.root, run.shorter["run"]).read_attempts()
        return attempts[-1].token if attempts else None

    @property
    def end_marks(self) -> list[Path]:
        return [self.trained, self.result_json, self.goal]

    @property
    def goal(self) -> Path:
        return self.held(hold) if (hold := self._hold()) else self.result_json

    @property
    def runner_log(self) -> Path:
        """Snakemake wants each wildcard of a rule's output in its log too."""
        return self.logs / (f"runner-{hold}.log" if (hold := self._hold()) else "runner.log")

    def held(self, step: int) -> Path:
        """Exists once a trial's logs have come that far."""
        return self.path / f"held-{step}"

    def _hold(self) -> int | None:
        with suppress(Damaged):
            return self.read_run().hold
        return None

    @property
    def bulk(self) -> list[Path]:
        return [self.work, self.earlier_logs, self.interrupted, self.journals]

    def needs(self) -> list[JobFolder]:
        run = self.read_run()  # an extension may read its shorter run's parent too
        ids = dict.fromkeys([run.parent_id, run.parent and run.parent.get("run")])
        return [RunFolder(self.root, id) for id in ids if isinstance(id, str)]

    @property
    def run_json(self) -> Path:
        return self.settings

    @property
    def work(self) -> Path:
        return self.path / "work"

    @property
    def curve_csv(self) -> Path:
        return self.path / CURVE

    @property
    def scores(self) -> Path:
        """A result and a curve for each way of scoring but that of the study in run.json."""
        return self.path / "scores"

    @property
    def extra(self) -> Path:
        """What has been read of the metrics besides the return."""
        return self.path / "further"

    @property
    def earlier_logs(self) -> Path:
        return earlier_logs(self.work)

    @property
    def trained(self) -> Path:
        """Exists once the trainer has ended for good. It is empty, so it fits on a full disk."""
        return self.path / "trained"

    @property
    def interrupted(self) -> Path:
        """The work/ of each attempt that a restart replaced."""
        return self.path / "interrupted"

    def read_run(self) -> Run:
        stored = self._read(self.run_json)
        if stored is None:
            raise Damaged(self.run_json, "it does not exist; `snakemake` writes it")
        return read_record(Run, from_stored_form(stored), self.run_json)

    def refuse_later_format(self) -> None:
        """Its records would otherwise pass for damaged."""
        with suppress(Damaged):
            self._read(self.run_json)

    def _attempts_by_logs(self) -> list[Attempt]:
        """What is still known, so that the next neither overwrites a log nor starts over."""
        attempts: list[Attempt] = []
        while self.log(number := len(attempts) + 1).exists() or not attempts:
            resumed = number > 1 and not (self.interrupted / f"attempt-{number - 1}").exists()
            lost = "its record in attempts.json is damaged"
            attempts.append(Attempt(number, "", "", {}, {}, [], "stopped", lost, resumed))
        return attempts

    @staticmethod
    def as_stored(run: Run) -> dict[str, Any]:
        return {"format": FORMAT, "hash": run.hash, **stored_form(run)}

    def write_run(self, run: Run) -> None:
        stored = self.as_stored(run)
        with suppress(Damaged):
            if self._read(self.run_json) == stored:
                return
        # Every call writes it again if need be, so thousands need not wait for the disk.
        write_json(self.run_json, stored, durable=False)

    def read_result(self, place: Path | None = None) -> Result | None:
        """None also for a damaged one, since the logs give it again."""
        path = (place or self.path) / "result.json"
        try:
            stored = self._read(path)
            return read_record(Result, stored, path) if stored else None
        except Damaged:
            return None

    def write_result(self, result: Result, place: Path | None = None) -> None:
        write_json((place or self.path) / "result.json", {"format": result.format, **vars(result)})

    def score_places(self) -> Iterator[Path]:
        yield self.path
        with suppress(OSError):
            yield from sorted(self.scores.iterdir())

    def was_scored(self) -> bool:
        """By any study, whatever has become of the result."""
        traces = self.trained.exists() and (self.curve_csv.exists() or self.scores.exists())
        return traces or self.result_json.exists()

    @contextmanager
    def storing_scores(self) -> Iterator[None]:
        """Two studies may share the run, and each writes a pair of files.

        A model's runs share this lock, since one for each would cost two more inodes a run.
        """
        lock = Lock((self.root / LOCKS / self.id).with_name(".scores"))
        with lock.held("a study that stores a score"):
            yield

    def read_trainer_note(self) -> dict[str, Any]:
        """The optional `work/rlgrid.json`, in which a trainer gives its step and other facts."""
        with suppress(OSError, ValueError):
            note = json.loads(again_if_stale((self.work / "rlgrid.json").read_bytes))
            if isinstance(note, dict):
                return note
        return {}

    def has_work(self) -> bool:
        return self.work.is_dir() and any(self.work.iterdir())

    def has_work_besides(self, logs: Container[str]) -> bool:
        """Whether anything in work/ could be a checkpoint."""
        for path in self.work.rglob("*"):
            name = str(path.relative_to(self.work))
            is_log = name in logs or name == "rlgrid.json"
            if not is_log and path.is_file() and path.stat().st_size:
                return True
        return False

    def set_work_aside(self, attempt: int) -> None:
        aside = move(self.work, self.interrupted / f"attempt-{attempt}")
        if self.earlier_logs.exists():
            move(self.earlier_logs, aside / self.earlier_logs.name)

    @staticmethod
    def _read(path: Path) -> Any:
        stored = read_json(path)
        if stored is None:
            return None
        if not isinstance(stored, dict) or not isinstance(version := stored.get("format"), int):
            raise Damaged(path, "it states no format")
        if version > FORMAT:
            raise UserError(
                f"{path} has format {version}, but this rlgrid reads up to {FORMAT}. Upgrade it."
            )
        return stored


class DebugFolder(RunFolder):
    """The copy of a run's folder in which `rlgrid debug` works. It has the run's id."""

    tree = RESULTS / "debug"

    def lock(self) -> Lock:
        return Lock(self.root / LOCKS / ".debug" / self.id)
