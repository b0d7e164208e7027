"""`rlgrid archive`: one zip from which a reviewer can rebuild the tables and train any run."""

from argparse import Namespace
from pathlib import Path

from humanfriendly import format_size

from rlgrid import UserError
from rlgrid.cli.scaffold import template_files
from rlgrid.exchange.archiving import Archive, Wishes
from rlgrid.gc_paused import gc_paused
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
    wishes = Wishes(options.anonymous, options.checkpoints, options.hide, options.allow)
    archive = Archive(load_study(options.configfile, options.config), Path.cwd(), wishes)
    archive.write(file, {name: text for name, text in template_files().items() if name in SCAFFOLD})

    compared = [status for status in archive.statuses if status.run.is_compared]
    finished = sum(bool(status.result) for status in compared)
    size = format_size(file.stat().st_size)
    console.print(f"Wrote {file}: {counted(finished, 'finished run')}, {size}.", style="bold")
    if options.anonymous:
        console.print(
            "It has no known user, host, home path, remote or secret. `--hide` takes more."
        )
    warnings = [outdated(archive.study.outdated)]
    if unfinished := len(compared) - finished:
        warnings.append(f"Its tables lack {counted(unfinished, 'unfinished run')}.")
    if missing := archive.used.missing:
        warnings.append(f"Runs read {listed(sorted(missing))}, which it lacks as large or private.")
    console.print_each(filter(None, warnings), style="yellow")
