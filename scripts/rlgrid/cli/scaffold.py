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
OUTPUTS = ("/.snakemake/", "/results/")
GITIGNORE = "\n".join([*OUTPUTS, "__pycache__/", ""])


def schema() -> str:
    return json.dumps(StudyFile.model_json_schema(), indent=1, ensure_ascii=False) + "\n"


def init(folder: Path, files: dict[Path, str] | None = None) -> list[Path]:
    """Write a study's files. Return those that were there already, which stay as they are."""
    if (folder / "Snakefile").exists():
        raise UserError(
            f"{folder.absolute()} already has a Snakefile, so nothing was changed. "
            "Name a subfolder for the study, as in `rlgrid init study`."
        )
    files = files or template_files()
    kept = [name for name in files if (folder / name).exists()]
    for name in files.keys() - kept:
        write_text(folder / name, files[name], durable=False)
    return [name for name in kept if name != Path(".gitignore")]


def template_files() -> dict[Path, str]:
    files = {Path("Snakefile"): SNAKEFILE, Path(".gitignore"): GITIGNORE, SCHEMA: schema()}
    copied = ("config.yaml", "envs/*.yaml", "profiles/*/config.yaml")
    for source in (path for pattern in copied for path in WORKFLOW.glob(pattern)):
        files[source.relative_to(WORKFLOW)] = source.read_text(encoding="utf-8")
    return files
