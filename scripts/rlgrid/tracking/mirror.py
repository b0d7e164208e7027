"""Keeping a tracker's copy of a run up to date, during the run or at any time after it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Protocol

from rlgrid import UserError
from rlgrid.metrics import Follower, MetricsError, Row
from rlgrid.runs import scoring
from rlgrid.runs.job_folder import LOCKS
from rlgrid.runs.lock import Lock
from rlgrid.runs.records import Result
from rlgrid.tracking.sync_state import short_hash
from rlgrid.tracking.tracked_run import TrackedRun, client_for

BATCH = 500


class Connection(Protocol):
    """Opening one brings the ledger into line with what the tracker really has."""

    def send(self, rows: list[Row]) -> None: ...

    def close(self, result: Result | None, failed: bool) -> None:
        """Raises unless the tracker has every row."""


class Sender(Protocol):
    pause: float  # seconds between updates

    def update(self) -> None:
        """After an error it can be called again."""

    def finish(self) -> None: ...


@contextmanager
def sender_for(tracked: TrackedRun, patience: float) -> Iterator[Sender]:
    """`patience` is how many seconds the last upload may take."""
    if tracked.project.tracker == "wandb" and not tracked.mirrored:
        from rlgrid.tracking.wandb_own_run import OwnRunSender

        yield OwnRunSender(tracked, patience)
        return
    mirror = Mirror(tracked, patience)
    try:
        yield mirror
    finally:
        mirror.lock.release()


class Mirror:
    """Sends each row of the trainer's metrics that is not in the ledger."""

    pause = 2.0

    def __init__(self, tracked: TrackedRun, patience: float) -> None:
        self.tracked, self.patience = tracked, patience
        self.lock = Lock(tracked.folder.root / LOCKS / tracked.folder.id / tracked.project.tracker)
        self._locked = False
        self._connection: Connection | None = None
        self._follower: Follower | None = None
        self._resumes: list[dict[str, list[int]]] = []
        self._sent: set[int] = set()

    def update(self) -> None:
        if not self.tracked.mirrored:
            return
        connection, rows = self._connect(), self._unsent()
        try:
            while batch := dict(islice(rows, BATCH)):
                connection.send(list(batch.values()))
                self.tracked.state.ledger.add(batch)
                self._sent.update(batch)
        except Exception:
            self._follower = None  # it has passed rows that were not sent
            raise
        self.pause = min(1.1 * self.pause, 15)  # thousands of runs may share one disk

    def finish(self) -> None:
        run, folder, fingerprint = self.tracked.run, self.tracked.folder, self.tracked.fingerprint()
        self.update()
        result, attempts = None, folder.read_attempts()
        if trained := folder.trained.exists():
            with suppress(MetricsError, scoring.FellShort):
                result = scoring.stored_result(run, folder) or scoring.score(run, folder)[0]
        failed = trained or attempts[-1].outcome in ("failed", "rejected")
        self._connect().close(result, failed and not result)
        self.tracked.state.save(done=fingerprint)

    def _connect(self) -> Connection:
        self._locked = self._locked or self.lock.try_acquire(f"the {self.tracked.project} mirror")
        if not self._locked:
            raise UserError(f"another process is sending it: {self.lock.holder()}")
        if not self._connection:
            client = client_for(self.tracked.project)
            self._connection = client.Connection(self.tracked, self.patience)
            self._sent = self.tracked.state.ledger.read()
        assert self._connection
        return self._connection

    def _unsent(self) -> Iterator[tuple[int, Row]]:
        run, folder = self.tracked.run, self.tracked.folder
        resumes = [attempt.offsets for attempt in folder.read_attempts()]
        # The side process starts before the runner has recorded the attempt.
        if not self._follower or resumes != self._resumes:
            self._resumes = resumes
            self._follower = Follower(folder.work, run.trainer["metrics"], resumes)
        # No tracker can forget rows, so a curve that starts over is told apart by this number.
        restarts = len(list(folder.interrupted.glob("*")))
        # Of the rows that the built-in trainer repeats after a resume, only the speed differs.
        timed = "speed" if "rlgrid.trainers.sb3" in (run.trainer["command"] or ()) else None
        with suppress(MetricsError):  # scoring reports it
            for step, values in self._follower.new_rows():
                row = Row(step, values | {"restarts": restarts})
                same = Row(step, {name: v for name, v in row.values.items() if name != timed})
                if values and (fingerprint := int(short_hash(same), 16)) not in self._sent:
                    yield fingerprint, row
