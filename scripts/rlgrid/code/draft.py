"""Taking a snapshot. It takes in all that might be used, and analyses no source."""

import ast
import os
import re
import site
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rlgrid.credentials import holds_secret
from rlgrid.files import fingerprint, write_json, writing
from rlgrid.runs import commits, versions
from rlgrid.runs.call_records import CallRecord
from rlgrid.runs.command import commands, fill, placeholders, templates
from rlgrid.runs.file_kinds import PROGRAMS, is_code
from rlgrid.runs.run import CodeRecord
from rlgrid.runs.snapshot import MANIFEST, SNAPSHOTS, Snapshot, copy_name, copy_of, name_of
from rlgrid.runs.trainer import TrainerSpec
from rlgrid.study import Study
from rlgrid.watch import written
from rlgrid.watch.project_files import (
    PYTHON,
    declared,
    declared_paths,
    files_below,
    is_installed,
    is_prose,
    named_paths,
)
from rlgrid.watch.site.rlgrid_hook.copies import SERVED

MOST_BYTES, MOST_COPIES = 50 * 2**20, 10_000  # what lies beyond is listed, but not copied
PIPELINE_FILES = re.compile(
    r"Snakefile|.*\.smk|study\.schema\.json|profiles/[^/]+/config\.yaml(\.old)?"
)
# A YAML file that has all keys of either kind is left out.
STUDY_KEYS = ("envs", "models", "(?:seeds|trainers?|steps)")
CONDA_KEYS = ("channels", "dependencies")


class SnapshotDraft:
    """A snapshot in memory. Each file is read once, so that no edit gets in half way."""

    def __init__(self, study: Study, root: Path) -> None:
        began = time.time()
        self._study, self._root = study, root
        self._trainers = [trainer.spec(name) for name, trainer in study.file.trainers.items()]
        self._declared = self._declared_files()
        self._git_ignored: set[str] = set()
        self._is_saved = False
        imports = sorted({f for trainer in self._trainers for f in _import_folders(trainer, root)})
        names = sorted(self._list_files(imports), key=self._priority)
        self._contents, others = self._read_files(names)
        files = {name: versions.of_bytes(text) for name, text in sorted(self._contents.items())}
        # Leave out the folder that holds rlgrid itself.
        import_names = [name_of(f, root) for f in imports if not (f / "rlgrid/watch").is_dir()]
        id = fingerprint(files, others, import_names, sorted(self._declared))[:12]
        self.snapshot = Snapshot(id, str(root), began, files, others, import_names)
        served = [(name, version) for name, version in files.items() if self._is_served(name)]
        version = fingerprint(served)[:12]
        self.code = CodeRecord(snapshot=id, version=version, **commits.head_commit(root))

    def save(self) -> None:
        root, snapshot = self._root, self.snapshot
        if self._is_saved or Snapshot.read(root, snapshot.id):
            self._is_saved = True
            return
        copies = dict(_recent_copies(root))
        for name, content in self._contents.items():
            version, copy = snapshot.files[name], root / copy_of(snapshot.id, name)
            _drop_misleading_bytecode(root / name)
            copies[version] = _store(copy, content, _mode(root / name), copies.get(version))
        folder = root / SNAPSHOTS / snapshot.id
        with writing(folder / SERVED, durable=False) as file:
            served = (copy_name(name) for name in snapshot.files if self._is_served(name))
            file.write(os.fsencode("\0".join(["", *served, ""])))
        write_json(folder / MANIFEST, vars(snapshot))  # last, since it makes the snapshot count

    def _is_served(self, name: str) -> bool:
        """Whether a trainer gets the snapshot's copy of this file once it has been edited."""
        return is_code(name) or name in self._declared

    def _priority(self, name: str) -> tuple[object, ...]:
        """Return a key that sorts first the files that most need a copy."""
        return not name.endswith(PROGRAMS), not self._is_served(name), name.count("/"), name

    def _declared_files(self) -> set[str]:
        """Return the files that the trainers' `code` names, or fail if a pattern matches none."""
        paths = set()
        for trainer in self._trainers:
            for pattern in trainer["code"]:
                if not (pattern.startswith("!") or declared_paths(pattern, self._root)):
                    problem = f"nothing in the study folder matches {pattern!r}"
                    raise self._study.source.error(["trainers", trainer["name"], "code"], problem)
            paths |= declared(trainer["code"], self._root)[0]
        return {name_of(path, self._root) for path in paths}

    def _list_files(self, imports: list[Path]) -> set[str]:
        """Return the files of the study folder, of its repository, and of code that lies elsewhere.

        `imports` are the trainers' import folders. `_git_ignored` gets the files that git ignores.
        """
        root = self._root
        scripts = [script for trainer in self._trainers for script in _scripts(trainer, root)]
        code_folders = {*imports, *(script.parent for script in scripts)}
        paths = files_below(root)
        self._git_ignored |= commits.ignored(root, paths)
        for folder in (folder for folder in code_folders if not folder.is_relative_to(root)):
            # A script in the home folder does not make all of that a part of the project.
            is_home = Path.home().is_relative_to(folder)
            found = list(map(str, folder.glob("*.py"))) if is_home else files_below(folder)
            self._git_ignored |= commits.ignored(folder, found)
            paths += found
        paths += (path for path in commits.files_around(root) if not is_prose(path))
        # Left out are what runs have written, our own output, and study files.
        left_out = written.paths(root) | {os.path.realpath(f"/dev/fd/{n}") for n in (1, 2)}
        files = [*self._study.source.paths, *(Path(call.file) for call in CallRecord.all(root))]
        left_out |= {os.path.normpath(root / file) for file in files}
        names = {name_of(path, root) for path in paths if path not in left_out} | self._declared
        return {name for name in names if not PIPELINE_FILES.fullmatch(name)}

    def _read_files(self, names: list[str]) -> tuple[dict[str, bytes], dict[str, str]]:
        """Return the contents of the files to copy, and the version or "" of those only listed."""
        contents, others = {}, {}
        bytes_left = MOST_BYTES
        for index, name in enumerate(names):
            content = self._read_if_small(name, bytes_left) if index < MOST_COPIES else None
            if content is None:
                others[name] = ""
                continue
            bytes_left -= len(content)
            if self._is_study_or_conda_file(name, content):
                continue
            if self._is_private(name, content):
                others[name] = versions.of_bytes(content)
            else:
                contents[name] = content
        return contents, dict(sorted(others.items()))

    def _read_if_small(self, name: str, bytes_left: int) -> bytes | None:
        """Return a file's content, or None if it is too large to copy or cannot be read."""
        is_needed = name.endswith(PROGRAMS) or name in self._declared
        limit = bytes_left if is_needed else min(bytes_left, versions.LARGEST_CODE)
        path = self._root / name
        with suppress(OSError):
            if not name.endswith("/") and path.stat().st_size <= limit:
                return path.read_bytes()
        return None

    def _is_study_or_conda_file(self, name: str, content: bytes) -> bool:
        if not name.endswith((".yaml", ".yml")):
            return False
        text = content.decode(errors="replace")
        for keys in (STUDY_KEYS, CONDA_KEYS):
            if all(re.search(rf'(?m)^(?: ?"{key}"|{key}):', text) for key in keys):
                return True
        bases = (re.escape(path.name) for path in self._study.source.paths)
        return any(re.search(rf"(?m)^extends:.*\b{base}", text) for base in bases)

    def _is_private(self, name: str, content: bytes) -> bool:
        """Whether fewer people may read a file than the study file, or it may hold a secret."""
        root, path = self._root, self._root / name
        paths = {path, path.resolve()}
        folders = [f for each in paths for f in each.parents if not root.is_relative_to(f)]
        may_read = _mode(root / self._study.source.path) & 0o044  # the group and others
        may_enter = may_read >> 2
        if may_read & ~_mode(path) or any(may_enter & ~_mode(folder) for folder in folders):
            return True
        if name in self._declared:
            return False
        is_hidden = any(part.name.startswith(".") for part in [*paths, *folders])
        # Git's ignored files are private, except modules: a job on AWS Batch needs generated ones.
        is_ignored = str(path) in self._git_ignored and path.suffix != ".py"
        return is_hidden or is_ignored or holds_secret(name, content, name.endswith(PROGRAMS))


def _import_folders(trainer: TrainerSpec, root: Path) -> list[Path]:
    """Return the folders on a trainer's PYTHONPATH, and those of its editable packages."""
    given = trainer["environ"].get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    names = given.replace("{root}", str(root)).split(os.pathsep)
    if not trainer["container"]:
        for site_packages in _site_packages(trainer, root):
            names += _editable_installs(site_packages)
    paths = dict.fromkeys(Path(os.path.normpath(name)) for name in names if name.startswith("/"))
    return [path for path in paths if path.is_dir() and not is_installed(path, root)]


def _editable_installs(site_packages: Path) -> Iterator[str]:
    """Yield the lines of its .pth files, and the folders that setuptools' finders point to."""
    for file in site_packages.glob("*.pth"):
        yield from file.read_text(errors="replace").splitlines()
    for finder in site_packages.glob("__editable__*_finder.py"):
        with suppress(ValueError, SyntaxError):
            if mapping := re.search(r"(?m)^MAPPING.*?= (\{.*\})", finder.read_text()):
                yield from (str(Path(p).parent) for p in ast.literal_eval(mapping[1]).values())


def _site_packages(trainer: TrainerSpec, root: Path) -> list[Path]:
    """Return the site-packages of each Python that a trainer may use, without starting any."""
    pythons = [words[0] for _, words in commands(trainer) if PYTHON.fullmatch(words[0])]
    known = (p for p in [trainer["python"] or "", *pythons] if set(placeholders(p)) <= {"root"})
    paths = [Path(fill(python, {"root": str(root)})).expanduser() for python in known]
    prefixes = [root / ".venv", *((root / path).parents[1] for path in paths if path.parent.name)]
    if trainer["conda"]:
        prefixes.append(root / trainer["conda"].replace("{root}", "."))
        with suppress(OSError):  # conda lists there all that it has made
            made = map(Path, (Path.home() / ".conda/environments.txt").read_text().splitlines())
            prefixes += (prefix for prefix in made if prefix.name == trainer["conda"])
    folders = [folder for prefix in prefixes for folder in prefix.glob("lib/python*/site-packages")]
    if not (trainer["python"] or trainer["conda"]):  # it runs in our own Python
        folders += map(Path, [*site.getsitepackages(), site.getusersitepackages()])
    return folders


def _scripts(trainer: TrainerSpec, root: Path) -> Iterator[Path]:
    """Yield the programs that a trainer's commands name, unless they are installed."""
    words = [*(text for _, text in templates(trainer)), *(trainer["evaluate"] or [])]
    cwd = root / (trainer["cwd"] or "").replace("{root}", ".")
    for path in named_paths((word.replace("{root}", str(root)) for word in words), cwd):
        if path.name.endswith(PROGRAMS) and not is_installed(path, root):
            yield path.resolve()


def _recent_copies(root: Path) -> Iterator[tuple[str, Path]]:
    """Yield (version, path) for each copy in the latest ten snapshots."""
    manifests = sorted((root / SNAPSHOTS).glob(f"*/{MANIFEST}"), key=os.path.getmtime)
    for snapshot in filter(None, (Snapshot.read(root, m.parent.name) for m in manifests[-10:])):
        for name, version in snapshot.files.items():
            yield version, root / copy_of(snapshot.id, name)


def _store(copy: Path, content: bytes, mode: int, earlier: Path | None) -> Path:
    """Link `copy` to an equal `earlier` one and return that, or else write and return `copy`."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.unlink(missing_ok=True)
    with suppress(OSError):
        if earlier and _mode(earlier) == mode and earlier.read_bytes() == content:
            copy.hardlink_to(earlier)
            return earlier
    with copy.open("wb") as file:
        copy.chmod(mode)
        file.write(content)
    return copy


def _drop_misleading_bytecode(file: Path) -> None:
    """Delete a module's bytecode if the module was edited within a second after it was written."""
    if file.suffix != ".py":
        return
    with suppress(OSError):
        for bytecode in file.parent.glob(f"__pycache__/{file.stem}.*.pyc"):
            if 0 <= file.stat().st_mtime - bytecode.stat().st_mtime < 1:
                bytecode.unlink()  # a Python without our hook would miss it: it compares seconds


def _mode(path: Path) -> int:
    """Return a file's permissions as its copy gets them: only the owner may write."""
    with suppress(OSError):
        return path.stat().st_mode & 0o755 | 0o600
    return 0o600
