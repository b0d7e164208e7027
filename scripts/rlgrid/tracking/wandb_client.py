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
from rlgrid.metrics import LoggedRow
from rlgrid.runs.records import Result
from rlgrid.tracking.projects import Project, unreachable_message
from rlgrid.tracking.sync_state import SyncState
from rlgrid.tracking.tracked_run import TrackedRun
from rlgrid.tracking.wandb_history import row_count

STEP = "global_step"
REPORT = "report"  # the job type of the run that holds a study's table and figures
REQUEST_SECONDS = 20
OFFLINE_ADVICE = "for training, set tracking.wandb.offline and later type `snakemake sync`"
_OPENING = threading.Lock()  # the client shows other threads its settings before it has read them


def open_api(timeout: float = REQUEST_SECONDS) -> Any:
    with _OPENING:
        require_login()
        _check_reachable(wandb_setup.singleton().settings, min(timeout, 10))
        return wandb.Api(timeout=max(1, round(min(timeout, REQUEST_SECONDS))))


def _check_reachable(settings: Any, timeout: float) -> None:
    """Raise a UserError at once if the server is down. The client would go on retrying."""
    own = {"http": settings.http_proxy, "https": settings.https_proxy} | (settings.x_proxies or {})
    proxies = getproxies() | {scheme: proxy for scheme, proxy in own.items() if proxy}
    try:
        opener = build_opener(ProxyHandler(proxies))
        opener.open(f"{settings.base_url}/graphql", timeout=timeout).close()
    except OSError as error:
        reason = getattr(error, "reason", error)
        # An HTTP or certificate error shows that the server is up, and is left to the client.
        if not isinstance(error, HTTPError) and not isinstance(reason, SSLError):
            problem = unreachable_message(settings.base_url, reason, OFFLINE_ADVICE)
            raise UserError(problem) from None


def probe(project: Project, _: Path) -> None:
    """Raise a UserError if a job on this machine could not use W&B. Create nothing."""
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
        raise UserError(unreachable_message(address, error.__cause__, OFFLINE_ADVICE)) from None


def require_login() -> None:
    # `wandb.setup()` would start a service, and point every job of this driver at it.
    settings = wandb_setup.singleton().settings
    settings.silent = True
    has_key = settings.api_key or settings.identity_token_file
    if not has_key and not read_netrc_auth(host=settings.base_url):
        raise UserError("there is no W&B login: run `wandb login`, or set WANDB_API_KEY.")


def find_run(api: Any, project: Project, id: str) -> Any:
    api.flush()  # or the client would answer from its cache
    entity = project.entity or api.settings["entity"] or api.default_entity
    try:
        return api.run(f"{entity}/{project.name}/{id}")
    except wandb.errors.CommError as error:
        if isinstance(error.exc, RunNotFoundError):
            return None
        raise


def wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    """Return whether the condition comes true in time. The server is slow to show new data."""
    deadline = time.monotonic() + seconds
    pause = 0.25
    while not condition():
        if time.monotonic() + pause >= deadline:
            return False
        time.sleep(pause)
        pause *= 2
    return True


def prepare(tracked: TrackedRun) -> None:
    """Check that the server answers, and take a new id if the run was deleted there."""
    _find_or_replace_deleted(open_api(tracked.project.timeout), tracked.project, tracked.state)


class Connection:
    """An open W&B run. Opening it starts or resumes the run."""

    def __init__(self, tracked: TrackedRun, upload_timeout: float) -> None:
        self._tracked = tracked
        self._api = open_api(tracked.project.timeout)
        state = tracked.state
        stored = _find_or_replace_deleted(self._api, tracked.project, state)
        # Trust the server's count: after a kill, rows in the client's buffer never arrived.
        state.set_sent_count(row_count(stored))
        # Not in the run folder, which Batch would upload again whenever the client's log grows.
        self._scratch = TemporaryDirectory(prefix="rlgrid-wandb-", ignore_cleanup_errors=True)
        self._run = _start_run(
            tracked.project,
            state,
            self._scratch.name,
            upload_timeout,
            name=tracked.title,
            group=tracked.group,
            job_type="train",
            tags=tracked.tags,
            config=tracked.settings | tracked.names,
        )
        # Plot against our step. W&B's own may only rise, but a resume can go back to a checkpoint.
        self._run.define_metric("*", step_metric=STEP)

    def send(self, rows: list[LoggedRow]) -> None:
        for step, values in rows:
            # W&B keeps names such as _step and _runtime for itself.
            self._run.log({name.lstrip("_") or "-": v for name, v in values.items()} | {STEP: step})

    def close(self, result: Result | None, failed: bool) -> None:
        if result:
            self._run.summary.update({"score": result.score, "train_seconds": result.seconds})
            self._run.finish(exit_code=0)
        else:
            self._run.finish(exit_code=1 if failed else 255)  # 255 stands for interrupted
        self._scratch.cleanup()
        # The client says nothing when the server refuses rows.
        if not wait_for(self._all_arrived, min(10, self._tracked.project.timeout)):
            raise UserError("the server has not taken every row")

    def _all_arrived(self) -> bool:
        stored = find_run(self._api, self._tracked.project, self._tracked.id)
        return bool(stored) and row_count(stored) >= self._tracked.state.sent_count()


def upload_report(
    project: Project, state: SyncState, name: str, files: list[Path], _: Path
) -> None:
    _find_or_replace_deleted(open_api(project.timeout), project, state)
    with (
        TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        _start_run(project, state, scratch, project.timeout, name=name, job_type=REPORT) as run,
    ):
        run.log({path.stem: _as_wandb_media(path) for path in files})


def _as_wandb_media(path: Path) -> Any:
    if path.suffix == ".png":
        return wandb.Image(str(path))
    import pandas

    names = dict.fromkeys(["scope", "model"], str)  # as text, even "NA" or "1"
    return wandb.Table(dataframe=pandas.read_csv(path, converters=names))


def _find_or_replace_deleted(api: Any, project: Project, state: SyncState) -> Any:
    """Return the server's run, or None. If it was deleted, take a new id: W&B never reuses one."""
    stored = find_run(api, project, state.id)
    if state.seen and not stored:
        state.start_new_run()
    return stored


def _start_run(
    project: Project, state: SyncState, scratch: str, upload_timeout: float, **run_fields: Any
) -> Any:
    """Start or resume the W&B run that `state` names, and store its address."""
    state.save()  # the id is stored first, so that a try after a crash resumes the same run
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
        finish_timeout=upload_timeout,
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
        **run_fields,
    )
    state.save(seen=state.id, url=run.url)
    return run
