"""Taking a snapshot: generously, and without reading any source for what it might use."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rlgrid.code.editable import import_folders
from rlgrid.credentials import holds_secret
from rlgrid.files import fingerprint, write_json, writing
from rlgrid.runs import commits, versions
from rlgrid.runs.call_records import CallRecord
from rlgrid.runs.command import templates
from rlgrid.runs.file_kinds import PROGRAMS, is_code
from rlgrid.runs.run import CodeRecord
from rlgrid.runs.snapshot import MANIFEST, SNAPSHOTS, Snapshot, copy_name, copy_of, name_of
from rlgrid.runs.trainer import TrainerSpec
from rlgrid.study import Study
from rlgrid.watch import written
from rlgrid.watch.naming import declared, declared_paths, is_installed, named_paths
from rlgrid.watch.site.rlgrid_hook.copies import SERVED
from rlgrid.watch.walking import files_below, is_prose

MOST_BYTES, MOST_COPIES = 50 * 2**20, 10_000  # what lies beyond is listed, but not copied
OURS = re.compile(r"Snakefile|.*\.smk|study\.schema\.json|profiles/[^/]+/config\.yaml(\.old)?")
# Those by which a study file or a conda environment is known.
KEYS = [("envs", "models", "(?:seeds|trainers?|steps)"), ("channels", "dependencies")]


class SnapshotDraft:
    """A snapshot in memory. Each file is read once, so that no edit gets in half way."""

    def __init__(self, study: Study, root: Path) -> None:
        self._study, self._root, began = study, root, time.time()
        self._trainers = [trainer.spec(name) for name, trainer in study.file.trainers.items()]
        self._declared = self._declared_files()
        imports = sorted({f for trainer in self._trainers for f in import_folders(trainer, root)})
        self._is_saved = False
        self._contents: dict[str, bytes] = {}
        others = self._read(sorted(self._listing(imports), key=self._urgency))
        files = {name: versions.of_bytes(text) for name, text in sorted(self._contents.items())}
        names = [name_of(folder, root) for folder in imports if not _holds_rlgrid(folder)]
        id = fingerprint(files, others, names, sorted(self._declared))[:12]
        self.snapshot = Snapshot(id, str(root), began, files, others, names)
        version = fingerprint([(name, own) for name, own in files.items() if self._is_served(name)])
        self.code = CodeRecord(snapshot=id, version=version[:12], **commits.code_version(root))

    def save(self) -> None:
        root, snapshot = self._root, self.snapshot
        if self._is_saved or Snapshot.read(root, snapshot.id):
            self._is_saved = True
            return
        stored = dict(_stored_copies(root))
        for name, content in self._contents.items():
            copy, mode = root / copy_of(snapshot.id, name), _mode(root / name)
            _drop_misleading_bytecode(root / name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)
            with suppress(OSError, KeyError):  # equal files are stored once
                if (
                    _mode(twin := stored[snapshot.files[name]]) == mode
                    and twin.read_bytes() == content
                ):
                    copy.hardlink_to(twin)
                    continue
            with copy.open("wb") as file:
                copy.chmod(mode)
                file.write(content)
            stored[snapshot.files[name]] = copy
        with writing(root / SNAPSHOTS / snapshot.id / SERVED, durable=False) as file:
            served = (copy_name(name) for name in snapshot.files if self._is_served(name))
            file.write(os.fsencode("\0".join(["", *served, ""])))
        write_json(root / SNAPSHOTS / snapshot.id / MANIFEST, vars(snapshot))  # now it counts

    def _is_served(self, name: str) -> bool:
        return is_code(name) or name in self._declared

    def _urgency(self, name: str) -> tuple[object, ...]:
        return not name.endswith(PROGRAMS), not self._is_served(name), name.count("/"), name

    def _declared_files(self) -> set[str]:
        found = set()
        for trainer in self._trainers:
            for pattern in trainer["code"]:
                if not (pattern.startswith("!") or declared_paths(pattern, self._root)):
                    problem = f"nothing in the study folder matches {pattern!r}"
                    raise self._study.source.error(["trainers", trainer["name"], "code"], problem)
            found |= declared(trainer["code"], self._root)[0]
        return {name_of(path, self._root) for path in found}

    def _listing(self, imports: list[Path]) -> set[str]:
        """The study folder, the rest of its repository, and the code that lies elsewhere."""
        root = self._root
        scripts = [script for trainer in self._trainers for script in _scripts(trainer, root)]
        outside = {
            f for f in [*imports, *(s.parent for s in scripts)] if not f.is_relative_to(root)
        }
        paths = files_below(root)
        self._ignored = commits.ignored(root, paths)
        for folder in outside:
            # A script in the home folder does not make all of that a part of the project.
            is_home = Path.home().is_relative_to(folder)
            found = list(map(str, folder.glob("*.py"))) if is_home else files_below(folder)
            self._ignored |= commits.ignored(folder, found)
            paths += found
        paths += (path for path in commits.files_around(root) if not is_prose(path))
        # Runs write some, and a shell may have sent our own output to one.
        left_out = written.paths(root)
        left_out |= {os.path.realpath(f"/dev/fd/{number}") for number in (1, 2)}
        study_files = [
            *self._study.source.paths,
            *(Path(claim.file) for claim in CallRecord.all(root)),
        ]
        left_out |= {os.path.normpath(root / file) for file in study_files}
        names = {name_of(path, root) for path in paths if path not in left_out} | self._declared
        return {name for name in names if not OURS.fullmatch(name)}

    def _read(self, names: list[str]) -> dict[str, str]:
        """Fills `_contents`, and returns the other files."""
        root, others, room = self._root, dict[str, str](), MOST_BYTES
        for count, name in enumerate(names):
            others[name], content = "", None
            with suppress(OSError):
                size, is_program = (path := root / name).stat().st_size, name.endswith(PROGRAMS)
                is_small = size <= versions.LARGEST_CODE or is_program or name in self._declared
                if count < MOST_COPIES and is_small and size <= room and not name.endswith("/"):
                    content, room = path.read_bytes(), room - size
            if content is None:
                continue
            if self._is_study_file(name, content):
                del others[name]
            elif self._is_private(name, content):
                others[name] = versions.of_bytes(content)
            else:
                self._contents[name] = content
                del others[name]
        return dict(sorted(others.items()))

    def _is_study_file(self, name: str, content: bytes) -> bool:
        if not name.endswith((".yaml", ".yml")):
            return False
        text = content.decode(errors="replace")
        bases = (rf"^extends:.*\b{re.escape(path.name)}" for path in self._study.source.paths)
        has_keys = (all(re.search(rf'(?m)^(?: ?"{k}"|{k}):', text) for k in keys) for keys in KEYS)
        return any(has_keys) or any(re.search(base, text, re.MULTILINE) for base in bases)

    def _is_private(self, name: str, content: bytes) -> bool:
        """Whether fewer people may read it than the study file, or it may hold a secret."""
        root, path = self._root, self._root / name
        public, places = _mode(root / self._study.source.path) & 0o044, {path, path.resolve()}
        folders = [
            folder for own in places for folder in own.parents if not root.is_relative_to(folder)
        ]
        if ~_mode(path) & public or any(~_mode(folder) & (public >> 2) for folder in folders):
            return True
        if name in self._declared:
            return False
        is_hidden = any(part.name.startswith(".") for part in [*places, *folders])
        # Generated modules are often ignored, and a job on AWS Batch needs them.
        is_ignored = str(path) in self._ignored and path.suffix != ".py"
        return is_hidden or is_ignored or holds_secret(name, content, name.endswith(PROGRAMS))


def _scripts(trainer: TrainerSpec, root: Path) -> Iterator[Path]:
    words = [*(text for _, text in templates(trainer)), *(trainer["evaluate"] or [])]
    cwd = root / (trainer["cwd"] or "").replace("{root}", ".")
    for path in named_paths((word.replace("{root}", str(root)) for word in words), cwd):
        if path.name.endswith(PROGRAMS) and not is_installed(path, root):
            yield path.resolve()


def _stored_copies(root: Path) -> Iterator[tuple[str, Path]]:
    """By version, those of the latest few snapshots."""
    manifests = sorted((root / SNAPSHOTS).glob(f"*/{MANIFEST}"), key=os.path.getmtime)
    for snapshot in filter(None, (Snapshot.read(root, m.parent.name) for m in manifests[-10:])):
        for name, version in snapshot.files.items():
            yield version, root / copy_of(snapshot.id, name)


def _drop_misleading_bytecode(file: Path) -> None:
    """A Python that lacks our hook misses an edit made in the same second as the one before."""
    with suppress(OSError):
        for bytecode in (
            file.parent.glob(f"__pycache__/{file.stem}.*.pyc") if file.suffix == ".py" else ()
        ):
            if 0 <= file.stat().st_mtime - bytecode.stat().st_mtime < 1:
                bytecode.unlink()


def _mode(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_mode & 0o755 | 0o600
    return 0o600


def _holds_rlgrid(folder: Path) -> bool:
    return (folder / "rlgrid/watch").is_dir()
