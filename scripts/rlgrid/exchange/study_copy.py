"""An archive's study file, and the files that it names: baselines, parents and environments."""

import os
import re
import shutil
from collections.abc import Callable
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
        self._values = {k: v for k, v in as_one_file(study.source).items() if k not in AUTHORS_KEYS}
        paths: list[str] = []
        self._portable(self._values, paths.append)
        folders = {_fixed_folder(self._absolute(path)) for path in paths}
        # The archive numbers these, since their names could tell a lab or a person.
        self._outside = sorted(f for f in folders if not f.is_relative_to(root))

    def write(self, target: Path) -> None:
        study = self._study
        values = self.cleaned(self._portable(self._values | {"name": study.name}, self.place))
        for name, trainer in study.file.trainers.items():
            if trainer.python:
                own = values["trainers"][self._cleaner.clean_setting(name)]
                own["python"] = f"{{root}}/{venv_of(self._cleaner.clean_setting(name))}/bin/python"
            if trainer.conda and (file := self._absolute(trainer.conda)).is_file():
                self.copy(file, target / self.place(trainer.conda))
        yaml = YAML()
        yaml.width = 4096  # a folded line would hide a name from the search
        with writing(target / DEFAULT_FILE, durable=False) as file_object:
            yaml.dump(values, file_object)
        tables = map(str, baseline_files(study, Path()))
        for path in {*tables, *starting_paths(study.all_runs)}:
            self.copy(self._root / path, target / self.place(path))
        for path, settings in old_run_paths(study, self._root):
            run = old_runs(self._root).read(path, settings)
            run.notes = list(map(self._cleaner.clean_remark, run.notes))
            with writing(target / self.place(path) / SUMMARY, durable=False) as file_object:
                file_object.write(msgspec.msgpack.encode(run))

    def cleaned(self, settings: Any) -> Any:
        return with_texts(masked(settings), self._cleaner.clean_setting)

    def place(self, path: str) -> str:
        """Return where a path of the study file, or a pattern of paths, lies in the archive."""
        whole = self._absolute(path)
        if not whole.is_relative_to(self._root):
            number, folder = next(e for e in enumerate(self._outside, 1) if e[1] in whole.parents)
            whole = self._root / INPUTS / str(number) / whole.relative_to(folder)
        return self._cleaner.clean_setting(str(whole.relative_to(self._root)))

    def copy(self, source: Path, target: Path) -> None:
        """Copy a file or a folder, cleaned as far as that can be done."""
        if source.is_dir():
            for path in source.iterdir():
                self.copy(path, target / self._cleaner.clean_setting(path.name))
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        if self._cleaner.is_anonymous and contents.is_sb3_model(source):
            contents.copy_sb3_model(source, target, self._cleaner.clean_remark)
        elif source.stat().st_size < contents.BLOCK:
            target.write_bytes(self._cleaner.clean_file(source.name, source.read_bytes()))
        else:
            shutil.copyfile(source, target)

    def _absolute(self, path: str) -> Path:
        return Path(os.path.normpath(self._root / Path(path.replace("{root}", ".")).expanduser()))

    def _portable(self, value: Any, place: Callable[[str], object], key: str = "") -> Any:
        """Return settings without those of the authors' cluster, and with each path placed."""
        if isinstance(value, list):
            return [self._portable(item, place, key) for item in value]
        if key == "conda" and isinstance(value, str) and self._absolute(value).is_file():
            return place(value)
        if not isinstance(value, dict) or key in ("params", "sweep", "tune", "extra"):
            return value
        if key == "resources":
            return without_site(value)
        own = {name: self._portable(item, place, name) for name, item in value.items()}
        if key in ("baselines", "init_from") and "path" in own:
            own["path"] = place(own["path"])
        return own


def without_site(resources: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in resources.items() if key not in SITE_RESOURCES}


def venv_of(trainer: str) -> str:
    return f".venv-{folder_name(trainer)}"


def _fixed_folder(pattern: Path) -> Path:
    """Return the deepest folder above a path whose own path has no placeholder or wildcard."""
    return next(folder for folder in pattern.parents if not re.search(r"[*?[{]", str(folder)))
