"""Sending a run to a tracker, while it trains or at any time afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

from rlgrid import UserError
from rlgrid.metrics import Follower, LoggedRow, MetricsError
from rlgrid.runs import scoring
from rlgrid.runs.job_folder import LOCKS
from rlgrid.runs.lock import Lock
from rlgrid.tracking.sync_state import short_hash
from rlgrid.tracking.tracked_run import TrackedRun, client_for

if TYPE_CHECKING:
    from rlgrid.tracking.wandb_own_run import OwnRunSender

BATCH_ROWS = 500


@contextmanager
def sender_for(tracked: TrackedRun, timeout: float) -> Iterator["MetricsMirror | OwnRunSender"]:
    """Yield the sender that suits the run. Its last upload may take `timeout` seconds.

    Its `update` sends what is new, may be repeated after an error, and is due every `pause`
    seconds. Its `finish` sends the rest, and notes in the SyncState that the tracker has it all.
    """
    if tracked.project.tracker == "wandb" and not tracked.mirrored:
        from rlgrid.tracking.wandb_own_run import OwnRunSender

        yield OwnRunSender(tracked, timeout)
        return
    mirror = MetricsMirror(tracked, timeout)
    try:
        yield mirror
    finally:
        mirror.lock.release()


class MetricsMirror:
    """Reads the trainer's metrics, and sends each row that the tracker has not been sent."""

    pause = 2.0

    def __init__(self, tracked: TrackedRun, upload_timeout: float) -> None:
        self.tracked = tracked
        self.upload_timeout = upload_timeout
        self.lock = Lock(tracked.folder.root / LOCKS / tracked.folder.id / tracked.project.tracker)
        self._locked = False
        self._connection: Any = None
        self._follower: Follower | None = None
        self._resumes: list[dict[str, list[int]]] = []
        self._sent: set[int] = set()

    def update(self) -> None:
        if not self.tracked.mirrored:  # the trainer sends its own rows to MLflow
            return
        connection = self._connect()
        rows = self._unsent()
        try:
            while batch := dict(islice(rows, BATCH_ROWS)):
                connection.send(list(batch.values()))
                self.tracked.state.add_sent(batch)
                self._sent.update(batch)
        except Exception:
            self._follower = None  # it has read rows that were not sent, so read them again
            raise
        self.pause = min(1.1 * self.pause, 15)  # read less often; many runs may share a disk

    def finish(self) -> None:
        """Send the last rows, and close the tracker's run as finished, failed or interrupted."""
        run, folder = self.tracked.run, self.tracked.folder
        fingerprint = self.tracked.fingerprint()
        self.update()
        attempts = folder.read_attempts()
        result = None
        if folder.trained.exists():
            with suppress(MetricsError, scoring.FellShort):
                result = scoring.stored_result(run, folder) or scoring.score(run, folder)[0]
            failed = not result
        else:
            failed = attempts[-1].outcome in ("failed", "rejected")
        self._connect().close(result, failed)
        self.tracked.state.save(done=fingerprint)

    def _connect(self) -> Any:
        """Return the client's `Connection`. Opening it corrects the record of the rows sent."""
        self._locked = self._locked or self.lock.try_acquire(f"the {self.tracked.project} mirror")
        if not self._locked:
            raise UserError(f"another process is sending it: {self.lock.holder()}")
        if not self._connection:
            client = client_for(self.tracked.project)
            self._connection = client.Connection(self.tracked, self.upload_timeout)
            self._sent = self.tracked.state.read_sent()
        return self._connection

    def _unsent(self) -> Iterator[tuple[int, LoggedRow]]:
        """Yield each new row that has not been sent, with its fingerprint."""
        run, folder = self.tracked.run, self.tracked.folder
        resumes = [attempt.offsets for attempt in folder.read_attempts()]
        # Start reading anew if an attempt was added: the runner records it after starting us.
        if not self._follower or resumes != self._resumes:
            self._resumes = resumes
            self._follower = Follower(folder.work, run.metrics, resumes)
        # No tracker can forget rows, so a curve that starts over is told apart by this number.
        restarts = len(list(folder.interrupted.glob("*")))
        # When the built-in trainer repeats a row after a resume, only its speed differs.
        ignored = "speed" if run.is_built_in else None
        with suppress(MetricsError):  # scoring reports it
            for step, values in self._follower.new_rows():
                row = LoggedRow(step, values | {"restarts": restarts})
                compared = {name: value for name, value in row.values.items() if name != ignored}
                fingerprint = int(short_hash(LoggedRow(step, compared)), 16)
                if values and fingerprint not in self._sent:
                    yield fingerprint, row
