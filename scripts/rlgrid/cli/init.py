"""`rlgrid init`: make a study folder."""

import re
from argparse import Namespace
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from rlgrid import WORKFLOW, UserError, suggest
from rlgrid.cli import scaffold
from rlgrid.runs import commits
from rlgrid.study import DEFAULT_FILE
from rlgrid.terminal import console
from rlgrid.words import listed

TEMPLATES = WORKFLOW / "templates"
SCHEMA_LINE = f"# yaml-language-server: $schema={scaffold.SCHEMA}\n"


def main(options: Namespace) -> None:
    folder, study_file = options.folder, DEFAULT_FILE
    files = scaffold.template_files()
    template = ""
    if (folder / ".git").exists():  # there, `_ignore` says what it adds
        del files[Path(".gitignore")]
    if not options.trainer and _is_for_something_else(folder / DEFAULT_FILE):
        study_file = Path("study.yaml")
        files[study_file] = files.pop(DEFAULT_FILE)
    if options.trainer:
        source = _template(options.trainer)
        template = source.read_text(encoding="utf-8")
        # Many trainers have a package `envs`, and some a config.yaml of their own.
        del files[DEFAULT_FILE], files[Path("envs/trainer.yaml")]
        if (folder / DEFAULT_FILE).exists():
            study_file = Path(f"{source.stem}-study.yaml")
        files[study_file] = SCHEMA_LINE + template
    for name in scaffold.init(folder, files):
        console.print(f"Kept your own {folder / name}.")
    ignored = [*scaffold.OUTPUTS, "/.venv/"] if template else scaffold.OUTPUTS
    if added := _ignore(folder, ignored):
        console.print(f"Added {listed(added)} to {folder / '.gitignore'}.")
    if hidden := commits.would_ignore(folder.absolute(), list(map(str, files))):
        console.print(
            f"Git ignores {listed(hidden)}, so a clone would lack them. `git add -f` adds them.",
            style="yellow",
        )
    about = takewhile(lambda line: line.startswith("#"), template.splitlines())
    console.print_each(line.removeprefix("#").removeprefix(" ") for line in about)
    call = "snakemake" if study_file == DEFAULT_FILE else f"snakemake --configfile {study_file}"
    console.print(f"Made a study in {folder.absolute()}. Edit its {study_file}, and run `{call}`.")


def _is_for_something_else(path: Path) -> bool:
    """Whether the folder has a config.yaml that is no study file, such as its trainer's."""
    return path.is_file() and not re.search(rb"\b(models|extends)\b", path.read_bytes())


def _template(name: str) -> Path:
    paths = {path.stem: path for path in sorted(TEMPLATES.glob("*.yaml"))}
    spelled = {_letters(known): path for known, path in paths.items()}
    if _letters(name) not in spelled:
        raise UserError(f"--trainer: there is no template for {name!r}. {suggest(name, paths)}")
    return spelled[_letters(name)]


def _letters(name: str) -> str:
    """Return a name as it is compared, so that TD-MPC2 is tdmpc2."""
    return "".join(filter(str.isalnum, name.lower()))


def _ignore(folder: Path, lines: Sequence[str]) -> list[str]:
    """Add to .gitignore those of the lines that it lacks, and return them."""
    path = folder / ".gitignore"
    text = path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""
    present = {line.strip().strip("/") for line in text.splitlines()}
    missing = [line for line in lines if line.strip("/") not in present]
    if missing:
        with path.open("a") as file:
            file.write("".join(f"\n{line}" for line in missing) + "\n")
    return missing
