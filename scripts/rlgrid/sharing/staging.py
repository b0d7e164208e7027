"""Copying a run's model files out of its folder, without local paths and host names."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rlgrid import UserError
from rlgrid.runs.evaluations import model_files
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run
from rlgrid.sharing import contents
from rlgrid.sharing.privacy import Privacy
from rlgrid.study.planning.selection import matches


def listed_files(run: Run, folder: RunFolder) -> dict[str, Path]:
    """Return the run's model files (the trainer's `files`), by name. Fail if there are none."""
    work = folder.work
    patterns = run.trainer["files"]
    files = model_files(run, folder)
    for name, path in files.items():
        if not path.resolve().is_relative_to(work.resolve()):
            raise UserError(f"{name} of seed {run.seed} links to a file outside work/")
    if not files:
        raise UserError(
            f"nothing in {work.relative_to(folder.root)} matches {', '.join(patterns)}. "
            f"List the model's files in trainers.{run.trainer['name']}.files."
        )
    return files


def stage(files: dict[str, Path], folder: Path, privacy: Privacy, verbatim: Sequence[str]) -> None:
    """Copy `files` into `folder`, hiding paths and hosts unless they match `verbatim`."""
    for name, source in files.items():
        target = folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
        if matches(verbatim, [name]):
            continue
        if contents.is_sb3_model(source):
            try:
                contents.copy_sb3_model(source, target, privacy.hide_paths)
            except (ValueError, *contents.DAMAGE) as error:
                raise UserError(f"{source} is damaged: {error}") from None
        elif contents.holds(source, privacy.places):
            with suppress(UnicodeDecodeError):
                text = source.read_bytes().decode()
                if "\0" not in text:
                    target.write_bytes(privacy.hide_places(text).encode())
        if contents.holds(target, privacy.places):
            raise UserError(
                f"{name} holds a local path or a host name, which cannot be taken out of it. "
                "Save it without them, or list it in publish.verbatim to publish it as it is."
            )
