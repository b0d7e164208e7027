"""`rlgrid archive`: one zip from which a reviewer can rebuild the tables and train any run."""

from argparse import Namespace
from pathlib import Path

from humanfriendly import format_size

from rlgrid import UserError
from rlgrid.cli.scaffold import template_files
from rlgrid.exchange.archiving import Archive, Options
from rlgrid.gc_paused import gc_paused
from rlgrid.runs.snapshot import name_of
from rlgrid.study import load_study
from rlgrid.terminal import console
from rlgrid.terminal.text import outdated
from rlgrid.words import counted, listed

SCAFFOLD = (Path("Snakefile"), Path("profiles/default/config.yaml"))


@gc_paused()
def main(options: Namespace) -> None:
    file = options.file.expanduser()
    if file.suffix.lower() != ".zip" or file.is_dir():
        raise UserError(f"{file}: the archive must be a file whose name ends in .zip.")
    if not all(word.strip() for word in options.hide):
        raise UserError("--hide: a word cannot be blank.")
    chosen = Options(options.anonymous, options.checkpoints, options.hide, options.allow)
    archive = Archive(load_study(options.configfile, options.config), Path.cwd(), chosen)
    archive.write(file, {name: text for name, text in template_files().items() if name in SCAFFOLD})

    size = format_size(file.stat().st_size)
    runs = counted(archive.finished, "finished run")
    console.print(f"Wrote {file}: {runs}, {size}.", style="bold")
    if archive.authors:
        names = listed(sorted({name.lower() for name in archive.authors.names}), 40)
        console.print(
            f"It has no home path, git remote or secret. Names taken out: {names or 'none'}. "
            "To take out another, such as your lab's, add `--hide NAME`."
        )
    warnings = [outdated(archive.study.outdated)]
    if archive.unfinished:
        warnings.append(f"Its tables lack {counted(archive.unfinished, 'unfinished run')}.")
    if missing := sorted(name_of(path, Path.cwd()) for path in archive.used.missing):
        warnings.append(
            f"It lacks {listed(missing)}, which runs have read. Files that are large, private or "
            "outside the project stay out. If you send them apart, its README says where they go."
        )
    console.print_each(filter(None, warnings), style="yellow")
