"""An archive's study file, and the files that it names: baselines, parents and environments."""

import os
import shutil
from pathlib import Path
from typing import Any

import msgspec
from ruamel.yaml import YAML

from rlgrid.analysis.baselines.old_runs import SUMMARY
from rlgrid.analysis.baselines.published import baseline_files, old_run_paths, old_runs
from rlgrid.credentials import masked
from rlgrid.exchange.cleaning import Cleaner
from rlgrid.files import writing
from rlgrid.nested import with_texts
from rlgrid.runs.run import folder_name, starting_paths
from rlgrid.sharing import contents
from rlgrid.study import DEFAULT_FILE, ResolvedStudy
from rlgrid.study.loading import as_one_file

INPUTS = "inputs"  # the folder for what lay outside the study folder
AUTHORS_KEYS = ("tracking", "publish")  # a reviewer must not log or upload to the authors' accounts
SITE_RESOURCES = ("partition", "account", "qos", "constraint", "comment")


class StudyCopy:
    def __init__(self, study: ResolvedStudy, root: Path, cleaner: Cleaner) -> None:
        self._study, self._root, self._cleaner = study, root, cleaner

    def write(self, target: Path) -> None:
        study = self._study
        values = {k: v for k, v in as_one_file(study.source).items() if k not in AUTHORS_KEYS}
        values = self.cleaned(self._portable(values | {"name": study.name}))
        for name, trainer in study.file.trainers.items():
            if trainer.python:
                own = values["trainers"][self._cleaner.setting(name)]
                own["python"] = f"{{root}}/{venv_of(self._cleaner.setting(name))}/bin/python"
            if trainer.conda and (self._root / (file := _plain(trainer.conda))).is_file():
                values["trainers"][self._cleaner.setting(name)]["conda"] = self.place(file)
                self.copy(self._root / file, target / self.place(file))
        yaml = YAML()
        yaml.width = 4096  # a folded line would hide a name from the search
        with writing(target / DEFAULT_FILE, durable=False) as file_object:
            yaml.dump(values, file_object)
        tables = map(str, baseline_files(study, Path()))
        for path in {*tables, *starting_paths(study.all_runs)}:
            self.copy(self._root / path, target / self.place(path))
        for path, settings in old_run_paths(study, self._root):
            run = old_runs(self._root).read(path, settings)
            run.notes = list(map(self._cleaner.remark, run.notes))
            with writing(target / self.place(path) / SUMMARY, durable=False) as file_object:
                file_object.write(msgspec.msgpack.encode(run))

    def cleaned(self, settings: Any) -> Any:
        return with_texts(masked(settings), self._cleaner.setting)

    def place(self, path: str) -> str:
        """Return where a path of the study file, or a pattern of paths, lies in the archive."""
        whole = Path(os.path.normpath(self._root / Path(_plain(path)).expanduser()))
        if whole.is_relative_to(self._root):
            return self._cleaner.setting(str(whole.relative_to(self._root)))
        return INPUTS + self._cleaner.setting(str(whole))

    def copy(self, source: Path, target: Path) -> None:
        """Copy a file or a folder, cleaned as far as that can be done."""
        if source.is_dir():
            for path in source.iterdir():
                self.copy(path, target / self._cleaner.setting(path.name))
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        if self._cleaner.is_anonymous and contents.is_sb3_model(source):
            contents.copy_sb3_model(source, target, self._cleaner.remark)
        elif source.stat().st_size < contents.BLOCK:
            target.write_bytes(self._cleaner.file(source.name, source.read_bytes()))
        else:
            shutil.copyfile(source, target)

    def _portable(self, value: Any, key: str = "") -> Any:
        """Return settings without those of the authors' cluster, and with the archive's paths."""
        if isinstance(value, list):
            return [self._portable(item, key) for item in value]
        if not isinstance(value, dict) or key in ("params", "sweep", "tune", "extra"):
            return value
        if key == "resources":
            return without_site(value)
        own = {name: self._portable(item, name) for name, item in value.items()}
        if key in ("baselines", "init_from") and "path" in own:
            own["path"] = self.place(own["path"])
        return own


def without_site(resources: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in resources.items() if key not in SITE_RESOURCES}


def venv_of(trainer: str) -> str:
    return f".venv-{folder_name(trainer)}"


def _plain(path: str) -> str:
    return path.replace("{root}", ".")
