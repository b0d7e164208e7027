"""A run's folder, and the name of each file in it."""

import json
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rlgrid.files import Damaged, again_if_stale, fingerprint, write_json
from rlgrid.metrics import earlier_logs
from rlgrid.runs.codec import read_record
from rlgrid.runs.formats import from_stored_form, read_versioned, stored_form
from rlgrid.runs.job_folder import LOCKS, RESULTS, Entry, JobFolder, move
from rlgrid.runs.lock import Lock
from rlgrid.runs.records import FORMAT, Attempt, Result
from rlgrid.runs.run import HASH_LENGTH, CodeRecord, Run, folder_name

RUNS = RESULTS / "runs"
DRIVERS = RESULTS / ".drivers"
CURVE = "curve.csv"
REPRODUCED = ".reproduced"  # in place of an env, for the copies that `rlgrid reproduce` trains


def link_to(parent: Run) -> dict[str, str]:
    """Return the `Run.parent` of a run that starts from this one."""
    return {"path": str(RunFolder(Path(), parent.id).work), "hash": parent.hash, "run": parent.id}


def driver_lock(root: Path, study_name: str) -> Lock:
    """Return the lock that a study's driver holds. Its folder has the driver's other files too."""
    return Lock(root / DRIVERS / folder_name(study_name))


def report_folder(root: Path, study_name: str) -> Path:
    return root / RESULTS / "reports" / folder_name(study_name)


class RunFolder(JobFolder):
    """The folder of a run. Its id is ENV/MODEL/SEED-HASH."""

    tree = RUNS

    run_json = Entry("run.json")
    work = Entry("work")
    tracking = Entry("tracking")
    curve_csv = Entry(CURVE)
    scores = Entry("scores")  # results and curves for other metric settings than run.json's
    extra = Entry("further")  # the stored extra metrics
    trained = Entry("trained")  # marks the trainer's end; it is empty, so it fits on a full disk
    interrupted = Entry("interrupted")  # the work/ of each attempt that a restart has replaced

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
    def seed_group(self) -> tuple[str, int] | None:
        """The key of its seed group and the group's largest size, or None if it trains alone.

        Runs share a key if they differ only in seed and, if they resume, last shared a process.
        """
        try:
            run = self.read_run()
            if not (most := run.trainer.get("seeds_per_process")):
                return None
            resumes = run.trainer["resume"] == "continue"
            shared = asdict(run) | {
                "seed": None,
                "place": None,
                "parent": bool(run.parent),
                "shorter": run.extend_from,
                "code": run.code and run.code["snapshot"],
                "left_by": resumes and self._last_process(run),
            }
        except Damaged:
            return None
        return fingerprint(json.dumps(shared, sort_keys=True))[:HASH_LENGTH], most

    def _last_process(self, run: Run) -> str | None:
        """Return the token of the process that last trained it, or its shorter run."""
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
        """The runner's log. A trial's has its step, as Snakemake wants all wildcards in a log."""
        return self.logs / (f"runner-{hold}.log" if (hold := self._hold()) else "runner.log")

    def held(self, step: int) -> Path:
        """Return the file that exists once a trial's logs have reached that step."""
        return self.path / f"held-{step}"

    def _hold(self) -> int | None:
        with suppress(Damaged):
            return self.read_run().hold
        return None

    @property
    def contents(self) -> list[Path]:
        done = [self.result_json, self.path / "held-*", self.trained]
        scores = [self.scores, self.extra, self.curve_csv]
        return [*done, *scores, *self.bulk, self.tracking, *super().contents]

    @property
    def bulk(self) -> list[Path]:
        return [self.work, self.earlier_logs, self.interrupted, self.journals]

    def needs(self) -> list[JobFolder]:
        run = self.read_run()  # an extension may read its shorter run's parent too
        ids = dict.fromkeys([run.parent_id, run.parent and run.parent.get("run")])
        return [RunFolder(self.root, id) for id in ids if isinstance(id, str)]

    @property
    def earlier_logs(self) -> Path:
        return earlier_logs(self.work)

    def read_run(self) -> Run:
        stored = read_versioned(self.run_json)
        if stored is None:
            raise Damaged(self.run_json, "it does not exist; `snakemake` writes it")
        return read_record(Run, from_stored_form(stored), self.run_json)

    def _attempts_by_logs(self) -> list[Attempt]:
        """Reconstruct the attempts from their logs, so that the next one still resumes."""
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
            if read_versioned(self.run_json) == stored:
                return
        # No fsync, which is slow for thousands of runs: the next call rewrites a lost file.
        write_json(self.run_json, stored, durable=False)

    def read_result(self, place: Path | None = None) -> Result | None:
        """Return the result in the folder or in one of its `score_places`, if it is whole."""
        path = (place or self.path) / "result.json"
        with suppress(Damaged):  # a damaged result is scored again from the logs
            if stored := read_versioned(path):
                return read_record(Result, stored, path)
        return None

    def write_result(self, result: Result, place: Path | None = None) -> None:
        write_json((place or self.path) / "result.json", {"format": result.format, **vars(result)})

    def score_places(self) -> Iterator[Path]:
        """Yield each folder that may hold a result and its curve."""
        yield self.path
        with suppress(OSError):
            yield from sorted(self.scores.iterdir())

    def was_scored(self) -> bool:
        """Whether any study has ever scored the run, even if the result is gone."""
        traces = self.trained.exists() and (self.curve_csv.exists() or self.scores.exists())
        return traces or self.has_result()

    @contextmanager
    def storing_scores(self) -> Iterator[None]:
        """Lock the scores against other studies. A model's runs share a lock, to save inodes."""
        lock = Lock((self.root / LOCKS / self.id).with_name(".scores"))
        with lock.held("a study that stores a score"):
            yield

    def read_trainer_note(self) -> dict[str, Any]:
        """Return the optional work/rlgrid.json, in which a trainer gives its step and more."""
        with suppress(OSError, ValueError):
            note = json.loads(again_if_stale((self.work / "rlgrid.json").read_bytes))
            if isinstance(note, dict):
                return note
        return {}

    def has_work(self) -> bool:
        return self.work.is_dir() and any(self.work.iterdir())

    def has_work_besides(self, logs: Container[str]) -> bool:
        """Whether work/ holds any file besides these logs. Such a file could be a checkpoint."""
        for path in self.work.rglob("*"):
            name = str(path.relative_to(self.work))
            is_log = name in logs or name == "rlgrid.json"
            if not is_log and path.is_file() and path.stat().st_size:
                return True
        return False

    def set_work_aside(self, attempt: int) -> None:
        """Move that attempt's work/ to interrupted/, so that the next one starts clean."""
        aside = move(self.work, self.interrupted / f"attempt-{attempt}")
        if self.earlier_logs.exists():
            move(self.earlier_logs, aside / self.earlier_logs.name)


class DebugFolder(RunFolder):
    """The copy of a run's folder in which `rlgrid debug` works. It has the run's id."""

    tree = RESULTS / "debug"

    def lock(self) -> Lock:
        return Lock(self.root / LOCKS / ".debug" / self.id)
