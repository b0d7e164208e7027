"""Talking to W&B's server."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from ssl import SSLError
from tempfile import TemporaryDirectory
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener, getproxies

import wandb
from wandb.apis.public.runs import RunNotFoundError
from wandb.sdk import wandb_setup
from wandb.sdk.lib.wbauth import read_netrc_auth

from rlgrid import UserError
from rlgrid.metrics import Row
from rlgrid.runs.records import Result
from rlgrid.tracking.projects import Project, out_of_reach
from rlgrid.tracking.sync_state import SyncState
from rlgrid.tracking.tracked_run import TrackedRun
from rlgrid.tracking.wandb_history import row_count

STEP = "global_step"
REPORT = "report"  # the job type of the run that holds a study's table and figures
REQUEST_SECONDS = 20
INSTEAD = "set tracking.wandb.offline and send the runs with `snakemake sync`"
_OPENING = threading.Lock()  # the client shows other threads its settings before it has read them


def open_api(timeout: float = REQUEST_SECONDS) -> Any:
    with _OPENING:
        require_login()
        _knock(wandb_setup.singleton().settings, min(timeout, 10))
        return wandb.Api(timeout=max(1, round(min(timeout, REQUEST_SECONDS))))


def _knock(settings: Any, timeout: float) -> None:
    """Fails at once if the server is down, where the client alone would go on retrying."""
    own = {"http": settings.http_proxy, "https": settings.https_proxy} | (settings.x_proxies or {})
    proxies = getproxies() | {scheme: proxy for scheme, proxy in own.items() if proxy}
    try:
        opener = build_opener(ProxyHandler(proxies))
        opener.open(f"{settings.base_url}/graphql", timeout=timeout).close()
    except OSError as error:
        reason = getattr(error, "reason", error)
        # Any answer will do. Whom to trust is for the client to judge, by its own settings.
        if not isinstance(error, HTTPError) and not isinstance(reason, SSLError):
            raise UserError(out_of_reach(settings.base_url, reason, INSTEAD)) from None


def probe(project: Project, _: Path) -> None:
    if project.offline:
        return
    try:
        open_api(project.timeout)
    except wandb.errors.AuthenticationError as error:
        answer = getattr(error.__cause__, "response", None)
        if answer and answer.http_status in (401, 403):
            advice = "run `wandb login --relogin`, or correct WANDB_API_KEY"
            raise UserError(f"W&B refuses the key: {advice}.") from None
        address = wandb_setup.singleton().settings.base_url
        raise UserError(out_of_reach(address, error.__cause__, INSTEAD)) from None


def require_login() -> None:
    # `wandb.setup()` would start a service, and point every job of this driver at it.
    settings = wandb_setup.singleton().settings
    settings.silent = True
    if not (
        settings.api_key or settings.identity_token_file or read_netrc_auth(host=settings.base_url)
    ):
        raise UserError("there is no W&B login: run `wandb login`, or set WANDB_API_KEY.")


def find(api: Any, project: Project, id: str) -> Any:
    """The run as the server has it now, or None."""
    api.flush()
    entity = project.entity or api.settings["entity"] or api.default_entity
    try:
        return api.run(f"{entity}/{project.name}/{id}")
    except wandb.errors.CommError as error:
        if isinstance(error.exc, RunNotFoundError):
            return None
        raise


def eventually(condition: Callable[[], Any], seconds: float) -> Any:
    """The server takes a moment to show what it has accepted."""
    deadline, pause = time.monotonic() + seconds, 0.25
    while not (value := condition()) and time.monotonic() + pause < deadline:
        time.sleep(pause)
        pause *= 2
    return value


def prepare(tracked: TrackedRun) -> None:
    _look_up(open_api(tracked.project.timeout), tracked.project, tracked.state)


class Connection:
    def __init__(self, tracked: TrackedRun, patience: float) -> None:
        self._copy, self._api, state = tracked, open_api(tracked.project.timeout), tracked.state
        stored = _look_up(self._api, tracked.project, state)
        # Rows that a kill caught in the client's buffer are in the ledger, but never arrived.
        state.ledger.cut(row_count(stored))
        # Not in the run folder, which Batch would upload again whenever the client's log grows.
        self._scratch = TemporaryDirectory(prefix="rlgrid-wandb-", ignore_cleanup_errors=True)
        self._run = _init(
            tracked.project,
            state,
            Path(self._scratch.name),
            patience,
            name=tracked.title,
            group=tracked.group,
            job_type="train",
            tags=tracked.tags,
            config=tracked.settings | tracked.names,
        )
        # W&B's own step may only rise, so a resume from an earlier checkpoint would lose rows.
        self._run.define_metric("*", step_metric=STEP)

    def send(self, rows: list[Row]) -> None:
        for step, values in rows:
            # W&B keeps names such as _step and _runtime for itself.
            self._run.log({name.lstrip("_") or "-": v for name, v in values.items()} | {STEP: step})

    def close(self, result: Result | None, failed: bool) -> None:
        if result:
            self._run.summary.update({"score": result.score, "train_seconds": result.seconds})
        self._run.finish(exit_code=0 if result else 1 if failed else 255)
        self._scratch.cleanup()
        # The client says nothing when the server refuses rows.
        if not eventually(self._all_arrived, min(10, self._copy.project.timeout)):
            raise UserError("the server has not taken every row")

    def _all_arrived(self) -> bool:
        stored = find(self._api, self._copy.project, self._copy.id)
        return bool(stored) and row_count(stored) >= len(self._copy.state.ledger)


def upload_report(
    project: Project, state: SyncState, name: str, files: list[Path], _: Path
) -> None:
    _look_up(open_api(project.timeout), project, state)
    with (
        TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        _init(project, state, Path(scratch), project.timeout, name=name, job_type=REPORT) as run,
    ):
        run.log({path.stem: _shown(path) for path in files})


def _shown(path: Path) -> Any:
    if path.suffix == ".png":
        return wandb.Image(str(path))
    import pandas

    names = dict.fromkeys(["scope", "model"], str)  # "NA" and "1" are names too
    return wandb.Table(dataframe=pandas.read_csv(path, converters=names))


def _look_up(api: Any, project: Project, state: SyncState) -> Any:
    """A run that was there and is gone was deleted, and its id is spent."""
    stored = find(api, project, state.id)
    if state.seen and not stored:
        state.start_anew()
    return stored


def _init(project: Project, state: SyncState, scratch: Path, patience: float, **about: Any) -> Any:
    state.save()
    # Left to itself, the client describes this process: its host, paths, packages and git remote.
    settings = wandb.Settings(
        host="",
        console="off",
        silent=True,
        save_code=False,
        disable_git=True,
        x_disable_meta=True,
        x_disable_stats=True,
        x_disable_machine_info=True,
        x_save_requirements=False,
        program="rlgrid",
        init_timeout=project.timeout,
        finish_timeout=patience,
        finish_timeout_raises=True,
    )
    run = wandb.init(
        entity=project.entity,
        project=project.name,
        id=state.id,
        resume="allow",
        mode="online",
        reinit="create_new",
        allow_val_change=True,
        dir=scratch,
        settings=settings,
        **about,
    )
    state.save(seen=state.id, url=run.url)
    return run
