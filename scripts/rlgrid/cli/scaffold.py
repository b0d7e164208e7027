"""The files of a study folder, which `rlgrid init` writes and `rlgrid refresh` renews."""

import json
from pathlib import Path

from rlgrid import WORKFLOW, UserError
from rlgrid.files import write_text
from rlgrid.study.sections.study_file import StudyFile

SNAKEFILE = """\
from rlgrid import WORKFLOW


include: WORKFLOW / "Snakefile"


# An include does not pass its default target on. Rules of your own can follow.
workflow.default_target = "all"
"""
SCHEMA = Path("study.schema.json")
DEFAULT_PROFILE = Path("profiles/default/config.yaml")
OLD_PROFILE = DEFAULT_PROFILE.with_suffix(".yaml.old")  # what `refresh` has replaced
GITIGNORE = "/.snakemake/\n/results/\n__pycache__/\n"


def schema() -> str:
    return json.dumps(StudyFile.model_json_schema(), indent=1, ensure_ascii=False) + "\n"


def init(folder: Path) -> list[Path]:
    """Write a study's files. Return those that were there already, which stay as they are."""
    if (folder / "Snakefile").exists():
        raise UserError(f"{folder} already has a Snakefile. Nothing was changed.")
    files = _files()
    kept = [name for name in files if (folder / name).exists()]
    for name in files.keys() - kept:
        write_text(folder / name, files[name], durable=False)
    return kept


def refresh(folder: Path) -> list[Path]:
    """Write the schema, the default profile and any missing one. Return what was written.

    The other profiles hold a site's own settings, and stay.
    """
    if not (folder / "Snakefile").exists():
        raise UserError(f"{folder} is not a study folder: it has no Snakefile.")
    written = []
    for name, text in _files().items():
        path = folder / name
        if name == DEFAULT_PROFILE and path.exists() and path.read_bytes() != text.encode():
            path.replace(folder / OLD_PROFILE)
        if name == SCHEMA or (name.is_relative_to("profiles") and not path.exists()):
            write_text(path, text, durable=False)
            written.append(name)
    return written


def _files() -> dict[Path, str]:
    """Return the text of each file of a new study folder."""
    files = {Path("Snakefile"): SNAKEFILE, Path(".gitignore"): GITIGNORE, SCHEMA: schema()}
    copied = ("config.yaml", "envs/*.yaml", "profiles/*/config.yaml")
    for source in (path for pattern in copied for path in WORKFLOW.glob(pattern)):
        files[source.relative_to(WORKFLOW)] = source.read_text(encoding="utf-8")
    return files
