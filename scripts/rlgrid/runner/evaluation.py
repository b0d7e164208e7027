"""What an evaluation's job does: run a trainer's `evaluate` or `video`, and check its output."""

import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel, ConfigDict, StrictBool, StrictFloat, ValidationError

from rlgrid import UserError
from rlgrid.files import write_json, write_text
from rlgrid.runner.allocation import Allocation, Request, allocate
from rlgrid.runner.beginning import carry_reads_over, kill_strays, new_attempt
from rlgrid.runner.containers import engine_of, last_output
from rlgrid.runner.launch import side_launch
from rlgrid.runner.processes import GuardedTree
from rlgrid.runner.stopping import Stop, Stopped
from rlgrid.runs.command import placeholders
from rlgrid.runs.evaluations import Evaluation, EvaluationFolder, digest_of, model_files
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.sharing import staging
from rlgrid.sharing.privacy import Privacy
from rlgrid.watch.watch import Recording, Watch

OUTPUTS = {"evaluate": "output.json", "video": "output.mp4"}


class Episodes(BaseModel):
    """The JSON that `evaluate` writes to `{output}`."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, list[StrictFloat | StrictBool]]  # further lists, such as success

    returns: list[StrictFloat]
    usage: str | None = None  # Python for the card, which sets `folder` and `seeds` above it
    library: str | None = None
    packages: list[str] = []


def evaluate(folder: EvaluationFolder, request: Request, stop: Stop) -> bool:
    """The caller holds the folder's lock. Returns whether it has its result."""
    evaluation, attempts = folder.read(), folder.read_attempts()
    if folder.result_json.exists():
        return True
    kill_strays(evaluation.run, folder, attempts)
    attempts.append(attempt := new_attempt(evaluation.run, folder, attempts))
    folder.write_attempts(attempts)
    started = time.monotonic()
    try:
        # The copy lies outside the folder, which may be mirrored meanwhile.
        with (
            allocate(evaluation.run, request, stop) as allocation,
            TemporaryDirectory(dir=folder.path.parent, prefix=".model-") as scratch,
        ):
            _copy_model(evaluation, folder, Path(scratch, "model"))
            output = _play(evaluation, folder, attempt, allocation, Path(scratch), stop)
            _keep(evaluation, output, folder)
        attempt.outcome = "exited"
    except Stopped:
        attempt.outcome, attempt.error = "stopped", f"was stopped by {stop.reason}"
    except UserError as error:
        attempt.outcome, attempt.error = "rejected", str(error)
    stop.check_fences()
    attempt.pace = [(round(time.monotonic() - started, 2), 0)]
    folder.write_attempts(attempts)
    return folder.result_json.exists()


def _copy_model(evaluation: Evaluation, folder: EvaluationFolder, model: Path) -> None:
    """A copy, so that no command changes the run's own."""
    run, trained = evaluation.run, RunFolder(folder.root, evaluation.run.id)
    try:
        if evaluation.for_publishing:
            hosts = [past.provenance.get("host", "") for past in trained.read_attempts()]
            privacy = Privacy(folder.root, hosts, settings=[run.env, run.params])
            staging.stage(staging.listed_files(run, trained), model, privacy, evaluation.verbatim)
            return
        write_text(folder.model_digest, digest_of(files := model_files(run, trained)))
        if any("model_dir" in placeholders(word) for word in run.trainer["evaluate"] or []):
            for name, path in (files or staging.listed_files(run, trained)).items():  # says why not
                (model / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, model / name)
    except UserError as error:
        raise UserError(f"could not start: {error}") from None


def _play(
    evaluation: Evaluation,
    folder: EvaluationFolder,
    attempt: Attempt,
    allocation: Allocation,
    scratch: Path,
    stop: Stop,
) -> Path:
    run, log = evaluation.run, folder.log(attempt.number)
    trained = RunFolder(folder.root, run.id)
    model, output = scratch / "model", scratch / OUTPUTS[evaluation.command]
    values = {"model_dir": str(model), "output": str(output)}
    values |= {"first_seed": str(evaluation.first_seed), "episodes": str(evaluation.episodes)}
    if ((own := trained.read_run()).env, own.params) != (run.env, run.params):
        values["run_json"] = str(scratch / trained.run_json.name)
        write_json(Path(values["run_json"]), trained.as_stored(run), durable=False)
    carry_reads_over(run, folder, kept=[])
    command, watch = run.trainer[evaluation.command] or [], Watch(run, [folder])
    launch = side_launch(run, trained, watch, command, values, attempt.token, allocation)
    recording = Recording(run, [folder], attempt)
    began = time.monotonic()
    deadline = began + evaluation.timeout
    with recording.kept_up(), GuardedTree(attempt.token, allocation.locks, engine_of(run)) as tree:
        try:
            process = tree.start(launch.command, launch.cwd, launch.environ, log)
        except OSError as error:
            raise UserError(f"could not start: {error.filename}: {error.strerror}") from None
        while process.returncode is None and not stop.reason and time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
        code = process.returncode
        stop.settle(time.monotonic() - began)
        tree.stop(run.stop_timeout)
    if stop.reason:
        raise Stopped
    if code is None:
        limit = "publish.timeout" if evaluation.for_publishing else "its resources.runtime"
        raise UserError(f"took longer than {limit}")
    if code:
        raise UserError(": ".join([f"exited with code {code}", *last_output(log, 1)]))
    if not output.is_file():
        raise UserError("wrote nothing to {output}")
    return output


def _keep(evaluation: Evaluation, output: Path, folder: EvaluationFolder) -> None:
    if evaluation.command == "video":
        with output.open("rb") as file:
            if file.read(8)[4:] != b"ftyp":
                raise UserError("wrote something that is not an MP4 file")
        output.replace(folder.video)
        write_json(folder.result_json, {"seed": evaluation.run.seed})
        return
    try:
        episodes = Episodes.model_validate_json(output.read_bytes())
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"][:2])) or "{output}"
        is_no_list = first["type"] == "list_type"
        problem = "give a list, with a value for each episode" if is_no_list else first["msg"]
        raise UserError(f"wrote something unexpected ({where}: {problem})") from None
    extra = {f"values of {key!r}": values for key, values in (episodes.model_extra or {}).items()}
    for name, values in {"returns": episodes.returns, **extra}.items():
        if len(values) != evaluation.episodes:
            raise UserError(f"gave {len(values)} {name} for {evaluation.episodes} episodes")
    write_text(folder.result_json, output.read_text(encoding="utf-8"))
