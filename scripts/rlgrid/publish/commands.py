"""A trainer's `evaluate` and `video` commands, each run only once for the same model."""

import hashlib
import json
import os
import time
from collections.abc import Callable
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import ValidationError

from rlgrid import UserError
from rlgrid.files import digest, last_lines
from rlgrid.publish import staging, stopping
from rlgrid.publish.contract import FIRST_SEED, Evaluation
from rlgrid.publish.privacy import Privacy
from rlgrid.runner.containers import engine_of
from rlgrid.runner.launch import side_launch
from rlgrid.runner.processes import GuardedTree
from rlgrid.runs.status import Status
from rlgrid.study.publish import Publish


class Commands:
    def __init__(self, status: Status, cache: Path, settings: Publish, privacy: Privacy) -> None:
        self.status, self.settings, self.privacy = status, settings, privacy
        self._folder = cache / status.run.id

    @cached_property
    def files(self) -> dict[str, Path]:
        """Listed only when needed: a run that diverged may have saved none."""
        return staging.listed_files(self.status)

    def evaluate(self) -> Evaluation:
        """Twice `episodes`: the first half chooses the best seed, and the second is reported."""
        episodes = 2 * self.settings.episodes

        def read(path: Path) -> Evaluation:
            try:
                evaluation = Evaluation.model_validate_json(path.read_bytes())
            except ValidationError as error:
                first = error.errors()[0]
                where = ".".join(map(str, first["loc"])) or "{output}"
                raise UserError(f"wrote something unexpected ({where}: {first['msg']})") from None
            if len(evaluation.returns) != episodes:
                raise UserError(f"gave {len(evaluation.returns)} returns for {episodes} episodes")
            return evaluation

        return read(self._output("evaluate", ".json", FIRST_SEED, episodes, read))

    def video(self) -> Path:
        """Of the reported episodes."""
        episodes = self.settings.episodes
        return self._output("video", ".mp4", FIRST_SEED + episodes, episodes, _check_video)

    def _output(
        self, key: str, suffix: str, first_seed: int, episodes: int, check: Callable[[Path], object]
    ) -> Path:
        kept = self._folder / f"{key}-{self._inputs_digest(key)}{suffix}"
        if kept.exists():
            return kept
        log = self._folder / f"{key}.log"
        self._folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=self._folder) as scratch:
            model_dir, output = Path(scratch, "model"), Path(scratch, f"output{suffix}")
            staging.stage(self.files, model_dir, self.privacy, self.settings.verbatim)
            values = {"model_dir": str(model_dir), "output": str(output)}
            try:
                self._run(key, values | {"first_seed": first_seed, "episodes": episodes}, log)
                if not output.is_file():
                    raise UserError("wrote nothing to {output}")
                check(output)
            except UserError as error:
                raise UserError(
                    f"`{key}` of seed {self.status.run.seed} {str(error).rstrip('.')}. "
                    f"See {log.relative_to(self.status.folder.root)}"
                ) from None
            return output.replace(kept)

    def _run(self, key: str, values: dict[str, object], log: Path) -> None:
        run, token = self.status.run, os.urandom(8).hex()
        launch = side_launch(run, self.status.folder, run.trainer[key], values, token)
        log.write_bytes(b"")
        with GuardedTree(token, hold_open=[], engine=engine_of(run)) as tree:
            try:
                process = tree.start(launch.command, launch.cwd, launch.environ, log)
            except OSError as error:
                raise UserError(f"could not start: {error.filename}: {error.strerror}") from None
            deadline = time.monotonic() + self.settings.timeout
            try:
                while (code := process.poll()) is None:
                    stopping.pause(0.05)
                    if time.monotonic() > deadline:
                        raise UserError("took longer than publish.timeout")
            except (UserError, stopping.Stopped):
                tree.stop(run.stop_timeout)
                process.wait()
                raise
        if code:
            raise UserError(": ".join([f"exited with code {code}", *last_lines(log, 1)]))

    def _inputs_digest(self, key: str) -> str:
        """Of all that we know to decide the output, with the scripts that the command names."""
        trainer, root = self.status.run.trainer, str(self.status.folder.root)
        named = {w: Path(w.replace("{root}", root)) for w in trainer[key] if w.startswith("{root}")}
        files = {
            name: digest(path) for name, path in (named | self.files).items() if path.is_file()
        }
        inputs = [version("rlgrid"), trainer[key], self.settings.episodes, files]
        return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:16]


def _check_video(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(8)[4:] != b"ftyp":
            raise UserError("wrote something that is not an MP4 file")
