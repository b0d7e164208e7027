"""The sender for a W&B run that the trainer's own client writes."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlgrid import UserError
from rlgrid.metrics.formats.wandb_files import FETCHED, Reader, is_closed
from rlgrid.metrics.formats.wandb_records import EXIT, fields, read_records, write_records
from rlgrid.tracking.tracked_run import TrackedRun
from rlgrid.tracking.wandb_client import find_run, open_api, wait_for
from rlgrid.tracking.wandb_history import store_history


class OwnRunSender:
    """Uploads what the trainer logged offline, and fetches the rows that its local files lack."""

    pause = 5.0

    def __init__(self, tracked: TrackedRun, upload_timeout: float) -> None:
        self.tracked = tracked
        self.upload_timeout = upload_timeout
        self._api: Any = None

    def update(self) -> None:
        """Only look for the run on the server, to store its address. The trainer sends the rows."""
        self.pause = min(1.5 * self.pause, 60)
        if not self.tracked.state.seen:
            self._find()

    def finish(self) -> None:
        """Upload the offline files. If the local files may lack rows, fetch the server's."""
        tracked = self.tracked
        fingerprint = tracked.fingerprint()
        self._find()  # raises if the server is down, before any upload begins
        for part in tracked.offline_parts():
            self._upload(part)
        stored = self._find()
        history = tracked.folder.work / FETCHED
        if tracked.folder.trained.exists() and not history.exists() and self._server_has_more():
            if not stored:
                raise UserError(
                    f"the project {tracked.project.name} has no run {tracked.id}. The trainer must "
                    "log to the project in `tracking.wandb`, and take its id from WANDB_RUN_ID."
                )
            if not wait_for(lambda: store_history(self._find(), history), self.upload_timeout / 2):
                raise UserError(f"the history of run {tracked.id} is not complete yet")
            tracked.folder.result_json.unlink(missing_ok=True)  # so that it is scored again
        tracked.state.save(done=fingerprint)

    def _server_has_more(self) -> bool:
        """Return whether the run is scored on its W&B files, and the server may have more rows.

        It may if the run began elsewhere (`fixed_id`), left no file here, or was killed online.
        """
        tracked = self.tracked
        if not tracked.is_scored_on_tracker_log:
            return False
        log = Reader(tracked.folder.work, tracked.run.metrics, [])
        parts = log.client_files().values()
        online = (part for part in parts if not part.parent.name.startswith("offline"))
        return bool(tracked.fixed_id) or not parts or not all(map(is_closed, online))

    def _find(self) -> Any:
        """Return the server's run, or None. When it is first found, store its address."""
        self._api = self._api or open_api(self.tracked.project.timeout)
        stored = find_run(self._api, self.tracked.project, self.tracked.id)
        if stored and not self.tracked.state.seen:
            self.tracked.state.save(seen=self.tracked.id, url=stored.url)
        return stored

    def _upload(self, part: Path) -> None:
        # `wandb sync` stops at the exit record, but old clients write their last row after it.
        sent = part.with_name(f"in-order-{part.name}")
        write_records(sent, _with_exit_last(part))
        variables = {"WANDB_MODE": "online", "WANDB_DIR": str(self.tracked.folder.tracking)}
        try:
            outcome = subprocess.run(
                [sys.executable, "-P", "-m", "wandb", "sync", str(sent)],
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=self.upload_timeout,
            )
            Path(f"{sent}.synced").rename(f"{part}.synced")
        except subprocess.TimeoutExpired:
            raise UserError(f"`wandb sync` took more than {self.upload_timeout:g} s") from None
        except FileNotFoundError:  # `wandb sync` writes the .synced file only if it succeeds
            problem = outcome.stderr[-300:]
            raise UserError(f"`wandb sync` failed on {part.parent.name}: {problem}") from None
        finally:
            sent.unlink()


def _with_exit_last(part: Path) -> Iterator[bytes]:
    exits = []
    for record, _ in read_records(part):
        if EXIT in fields(record):
            exits.append(record)
        else:
            yield record
    yield from exits
