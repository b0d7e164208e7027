"""A repository's folder, and the manifest that says which study made it and of which files."""

import filecmp
import shutil
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from rlgrid.files import replacing

CARD = "README.md"
CURVE = "curve.png"
VIDEO = "replay.mp4"
MANIFEST = "rlgrid-manifest.json"


class RepositoryManifest(BaseModel):
    study: str
    env: str
    model: str
    files: list[str]

    @property
    def origin(self) -> tuple[str, str, str]:
        """What must be equal for an upload to replace a repository's files."""
        return self.study, self.env, self.model


def read_manifest(path: Path) -> RepositoryManifest | None:
    with suppress(OSError, ValueError):
        return RepositoryManifest.model_validate_json(path.read_bytes())
    return None


def is_whole(folder: Path) -> bool:
    manifest = read_manifest(folder / MANIFEST)
    return bool(manifest and all((folder / name).is_file() for name in manifest.files))


def install(draft: Path, folder: Path, manifest: RepositoryManifest) -> None:
    """Move the draft's files into `folder`. Unchanged files and a user's own are left alone."""
    remove(folder, keep=manifest.files)
    # The manifest goes first, so that it lists whatever an interrupted call leaves.
    for name in sorted(manifest.files, key=lambda name: name != MANIFEST):
        target = folder / name
        if not (target.is_file() and filecmp.cmp(draft / name, target, shallow=False)):
            with replacing(target) as new:
                shutil.move(draft / name, new)


def remove(folder: Path, keep: list[str] | None = None) -> None:
    """Delete the manifest's files apart from `keep`, and the folders that this leaves empty."""
    manifest = read_manifest(folder / MANIFEST)
    names = set(manifest.files if manifest else []) - set(keep or [])
    # The manifest goes last, so that a later call still knows what an interrupted one left.
    for name in sorted(names, key=lambda name: name == MANIFEST):
        if (path := folder / name).resolve().is_relative_to(folder.resolve()):
            path.unlink(missing_ok=True)
            with suppress(OSError):
                for parent in Path(name).parents:
                    (folder / parent).rmdir()
    if not keep:
        with suppress(OSError):  # even with no manifest: Snakemake makes it before a job
            folder.rmdir()
