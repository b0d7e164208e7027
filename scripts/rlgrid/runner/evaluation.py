"""An evaluation job: run a trainer's `evaluate` or `video`, and check its output."""

import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel, ConfigDict, StrictBool, StrictFloat, ValidationError

from rlgrid import UserError
from rlgrid.files import write_json, write_text
from rlgrid.runner.attempts.preparing import carry_reads_over, kill_strays, new_attempt
from rlgrid.runner.devices.allocation import Allocation, ResourceRequest, allocate
from rlgrid.runner.processes.launch import auxiliary_launch
from rlgrid.runner.processes.tree import GuardedTree
from rlgrid.runner.software.containers import engine_of, last_output
from rlgrid.runner.stopping import Stop, Stopped, wait_for_exit
from rlgrid.runs.command import placeholders
from rlgrid.runs.evaluations import EvaluationFolder, EvaluationJob, digest_of, model_files
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.sharing import staging
from rlgrid.sharing.privacy import Privacy
from rlgrid.watch.watch import ReadsRecorder, Watch

OUTPUTS = {"evaluate": "output.json", "video": "output.mp4"}


class Episodes(BaseModel):
    """The JSON that `evaluate` writes to `{output}`."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, list[StrictFloat | StrictBool]]  # extra lists, such as success

    returns: list[StrictFloat]
    usage: str | None = None  # Python for the card, which defines `folder` and `seeds` for it
    library: str | None = None
    packages: list[str] = []


def evaluate(folder: EvaluationFolder, request: ResourceRequest, stop: Stop) -> bool:
    """Make one attempt unless there is a result, and return whether there is one afterwards."""
    evaluation, attempts = folder.read(), folder.read_attempts()
    if folder.has_result():
        return True
    kill_strays(evaluation.run, folder, attempts)
    attempt = new_attempt(evaluation.run, folder, attempts)
    attempts.append(attempt)
    folder.write_attempts(attempts)
    started = time.monotonic()
    try:
        # The model's copy lies outside the folder, which Batch may upload meanwhile.
        with (
            allocate(evaluation.run, request, stop) as allocation,
            TemporaryDirectory(dir=folder.path.parent, prefix=".model-") as scratch,
        ):
            _copy_model(evaluation, folder, Path(scratch, "model"))
            output = _run_command(evaluation, folder, attempt, allocation, Path(scratch), stop)
            _check_and_store(evaluation, output, folder)
        attempt.outcome = "exited"
    except Stopped:
        attempt.outcome, attempt.error = "stopped", f"was stopped by {stop.reason}"
    except UserError as error:
        attempt.outcome, attempt.error = "rejected", str(error)
    stop.raise_if_taken_over()
    attempt.pace = [(round(time.monotonic() - started, 2), 0)]
    folder.write_attempts(attempts)
    return folder.has_result()


def _copy_model(evaluation: EvaluationJob, folder: EvaluationFolder, model: Path) -> None:
    """Copy the run's model files to `model`, so that no command can change the originals."""
    run = evaluation.run
    trained = RunFolder(folder.root, run.id)
    try:
        if evaluation.for_publishing:
            hosts = [past.provenance.get("host", "") for past in trained.read_attempts()]
            privacy = Privacy(folder.root, hosts, settings=[run.env, run.params])
            staging.stage(staging.listed_files(run, trained), model, privacy, evaluation.verbatim)
            return
        files = model_files(run, trained)
        write_text(folder.model_digest, digest_of(files))
        if any("model_dir" in placeholders(word) for word in run.trainer["evaluate"] or []):
            # If there are no files, `listed_files` raises an error that says why.
            for name, path in (files or staging.listed_files(run, trained)).items():
                (model / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, model / name)
    except UserError as error:
        raise UserError(f"could not start: {error}") from None


def _run_command(
    evaluation: EvaluationJob,
    folder: EvaluationFolder,
    attempt: Attempt,
    allocation: Allocation,
    scratch: Path,
    stop: Stop,
) -> Path:
    """Run `evaluate` or `video` on the model in `scratch`, and return the file that it wrote."""
    run = evaluation.run
    trained = RunFolder(folder.root, run.id)
    log = folder.log(attempt.number)
    output = scratch / OUTPUTS[evaluation.command]
    values = {
        "model_dir": str(scratch / "model"),
        "output": str(output),
        "first_seed": str(evaluation.first_seed),
        "episodes": str(evaluation.episodes),
    }
    as_trained = trained.read_run()
    if (as_trained.env, as_trained.params) != (run.env, run.params):
        values["run_json"] = str(scratch / trained.run_json.name)
        write_json(Path(values["run_json"]), trained.as_stored(run), durable=False)
    carry_reads_over(run, folder, kept=[])
    attempt.provenance |= allocation.facts(run)
    command = run.trainer[evaluation.command] or []
    watch = Watch(run, [folder])
    launch = auxiliary_launch(run, trained, watch, command, values, attempt.token, allocation)
    recording = ReadsRecorder(run, [folder], attempt)
    began = time.monotonic()
    with (
        recording.while_running(),
        GuardedTree(attempt.token, allocation.locks, engine_of(run)) as tree,
    ):
        try:
            process = tree.start(launch.command, launch.cwd, launch.environ, log)
        except OSError as error:
            raise UserError(f"could not start: {error.filename}: {error.strerror}") from None
        code = wait_for_exit(process, evaluation.timeout, stop)
        stop.wait_for_late_signal(time.monotonic() - began)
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


def _check_and_store(evaluation: EvaluationJob, output: Path, folder: EvaluationFolder) -> None:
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
