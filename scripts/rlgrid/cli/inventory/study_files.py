"""Finding every study file in the study folder and below, and loading it under each preset."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from rlgrid import UserError
from rlgrid.runs.folder import driver_lock, report_folder
from rlgrid.runs.job_folder import RESULTS
from rlgrid.study import DEFAULT_FILE, Study
from rlgrid.study.loading import study_of
from rlgrid.study.reading.base_files import read_chain
from rlgrid.study.reading.limits import MAX_BYTES
from rlgrid.study.reading.source import Source, read_file
from rlgrid.study.sections.study_file import StudyFile
from rlgrid.watch.project_files import ENVIRONMENT_MARKERS

SUFFIXES = (".yaml", ".yml", ".json")
TELLING_KEYS = {"envs", "models", "extends"}
TELLING_KEY = re.compile(rb"""\b(envs|models|extends)["']?\s*:""")
FOREIGN_FOLDERS = {".git", ".snakemake", "node_modules", "site-packages", "__pycache__"}


class StudyFiles:
    """The study files below the working directory, and those that calls have used (`called`)."""

    def __init__(self, called: Iterable[Path], ignored: Iterable[Path]) -> None:
        self.problems: dict[Path, str] = {}  # complete once `studies` has ended
        skipped = {path.resolve() for path in ignored}
        certain = [path for path in [DEFAULT_FILE, *called] if path.is_file()]
        found = [*certain, *filter(_looks_like_a_study, self._candidates())]
        # A link with another name is another study, since the name is the default of `name`.
        distinct = {(path.resolve(), path.stem): path for path in reversed(found)}
        self._paths = sorted(path for (real, _), path in distinct.items() if real not in skipped)

    def studies(self) -> Iterator[tuple[str, Study]]:
        """Yield (label, study) for each file as it is, and then under each of its presets."""
        bases: set[Path] = set()
        never_called: set[Path] = set()
        for path in self._paths:
            try:
                source = read_chain(path)
                if not _was_called(source):
                    never_called.add(path)
                yield from _under_each_preset(source)
                bases.update(base.resolve() for base in source.paths[1:])
            except UserError as problem:
                self.problems[path] = str(problem)
        for path in never_called:  # a base need not be a whole study
            if path.resolve() in bases:
                self.problems.pop(path, None)

    def _candidates(self) -> Iterator[Path]:
        """Yield each YAML and JSON file, except in results/ and in installed software."""

        def note_problem(error: OSError) -> None:
            self.problems[Path(error.filename)] = f"{error.filename}: {error.strerror}"

        seen = {os.path.realpath(path) for path in [RESULTS, *Path.cwd().parents]}
        for folder, folders, files in os.walk(".", onerror=note_problem, followlinks=True):
            real = os.path.realpath(folder)
            if real in seen or (folder != "." and ENVIRONMENT_MARKERS & {*folders, *files}):
                folders.clear()
                continue
            seen.add(real)
            own_results = {RESULTS.name} if "Snakefile" in files else set()
            folders[:] = sorted(set(folders) - FOREIGN_FOLDERS - own_results)
            yield from (Path(folder, name) for name in files if name.lower().endswith(SUFFIXES))


def _looks_like_a_study(path: Path) -> bool:
    """Guess by a file's keys whether it is a study file. In doubt it is, so that `gc` stops."""
    if not path.is_file() or path.name == "study.schema.json":  # which is slow to read as YAML
        return False
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1).replace(b"\0", b"")  # so that UTF-16 matches too
        if not (named := set(TELLING_KEY.findall(text))):
            return False
        keys = read_file(path).values.keys()
    except OSError:
        return True
    except UserError:  # it does not parse; JSON is mostly for other programs, so needs both keys
        return path.suffix != ".json" or {b"envs", b"models"} <= named
    mostly_ours = 2 * len(keys & StudyFile.model_fields.keys()) > len(keys)
    return {"envs", "models"} <= keys or bool(keys & TELLING_KEYS and mostly_ours)


def _was_called(source: Source) -> bool:
    name = str(source.values.get("name") or source.path.stem)
    return report_folder(Path(), name).exists() or driver_lock(Path(), name).folder.exists()


def _under_each_preset(source: Source) -> Iterator[tuple[str, Study]]:
    """Yield the study as it is, with no preset, and with each alone and after its own `use`."""
    study = study_of(source)
    yield str(source.path), study
    own = tuple(study.file.use)
    uses: list[tuple[str, ...]] = [()]
    for preset in study.file.presets:
        uses += [(preset,), tuple(dict.fromkeys([*own, preset]))]
    for use in dict.fromkeys(uses):
        if use != own:
            words = use[0] if len(use) == 1 else f"[{','.join(use)}]"
            changed = replace(source, command_line={"use": list(use)})
            yield f"{source.path} with use={words}", study_of(changed)
