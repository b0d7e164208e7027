"""Keeping a tracker's copy of a run up to date, during the run or at any time after it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Protocol

from rlgrid import UserError
from rlgrid.metrics import Follower, MetricsError, Row
from rlgrid.runs import scoring
from rlgrid.runs.folder import LOCKS
from rlgrid.runs.lock import Lock
from rlgrid.runs.records import Result
from rlgrid.tracking.copy import Copy, client_for
from rlgrid.tracking.record import digest

BATCH = 500


class Connection(Protocol):
    """Opening one brings the record's ledger into line with what the tracker really has."""

    def send(self, rows: list[Row]) -> None: ...

    def close(self, result: Result | None, failed: bool) -> None:
        """Raises unless the tracker has every row."""


class Keeper(Protocol):
    pause: float  # seconds between updates

    def update(self) -> None:
        """After an error it can be called again."""

    def finish(self) -> None: ...


@contextmanager
def keeper_of(copy: Copy, patience: float) -> Iterator[Keeper]:
    """`patience` is how many seconds the last upload may take."""
    if copy.place.tracker == "wandb" and not copy.mirrored:
        from rlgrid.tracking.wandb_watcher import Watcher

        yield Watcher(copy, patience)
        return
    mirror = Mirror(copy, patience)
    try:
        yield mirror
    finally:
        mirror.lock.release()


class Mirror:
    """Sends each row of the trainer's metrics that is not in the ledger."""

    pause = 2.0

    def __init__(self, copy: Copy, patience: float) -> None:
        self.copy, self.patience = copy, patience
        self.lock = Lock(copy.folder.root / LOCKS / copy.folder.id / copy.place.tracker)
        self._locked = False
        self._connection: Connection | None = None
        self._follower: Follower | None = None
        self._sent: set[int] = set()

    def update(self) -> None:
        if not self.copy.mirrored:
            return
        connection, rows = self._connect(), self._unsent()
        try:
            while batch := dict(islice(rows, BATCH)):
                connection.send(list(batch.values()))
                self.copy.record.ledger.add(batch)
                self._sent.update(batch)
        except Exception:
            self._follower = None  # it has passed rows that were not sent
            raise
        self.pause = min(1.1 * self.pause, 15)  # thousands of runs may share one disk

    def finish(self) -> None:
        run, folder, state = self.copy.run, self.copy.folder, self.copy.state()
        self.update()
        result, attempts = None, folder.read_attempts()
        if trained := folder.trained.exists():
            with suppress(MetricsError, scoring.FellShort):
                result = scoring.stored_result(run, folder) or scoring.score(run, folder)[0]
        failed = trained or attempts[-1].outcome in ("failed", "rejected")
        self._connect().close(result, failed and not result)
        self.copy.record.save(done=state)

    def _connect(self) -> Connection:
        self._locked = self._locked or self.lock.try_acquire(f"the {self.copy.place} mirror")
        if not self._locked:
            raise UserError(f"another process is sending it: {self.lock.holder()}")
        if not self._connection:
            self._connection = client_for(self.copy.place).Connection(self.copy, self.patience)
            self._sent = self.copy.record.ledger.read()
        assert self._connection
        return self._connection

    def _unsent(self) -> Iterator[tuple[int, Row]]:
        run, folder = self.copy.run, self.copy.folder
        if not self._follower:
            resumes = [attempt.offsets for attempt in folder.read_attempts()]
            self._follower = Follower(folder.work, run.trainer["metrics"], resumes)
        # No tracker can forget rows, so a curve that starts over is told apart by this number.
        restarts = len(list(folder.interrupted.glob("*")))
        with suppress(MetricsError):  # scoring reports it
            for step, values in self._follower.new_rows():
                row = Row(step, values | {"restarts": restarts})
                if values and (fingerprint := int(digest(row), 16)) not in self._sent:
                    yield fingerprint, row
