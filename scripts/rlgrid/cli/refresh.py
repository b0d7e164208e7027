"""`rlgrid refresh`: bring a study folder up to date after an upgrade of rlgrid."""

from argparse import Namespace
from pathlib import Path

from rlgrid import UserError
from rlgrid.cli.scaffold import SCHEMA, template_files
from rlgrid.files import write_text
from rlgrid.terminal import console

DEFAULT_PROFILE = Path("profiles/default/config.yaml")  # the others hold a site's own settings
OLD_PROFILE = DEFAULT_PROFILE.with_suffix(".yaml.old")


def main(_: Namespace) -> None:
    if not Path("Snakefile").exists():
        raise UserError("This is not a study folder: it has no Snakefile.")
    written = []
    for path, text in template_files().items():
        if path == DEFAULT_PROFILE and path.exists() and path.read_bytes() != text.encode():
            path.replace(OLD_PROFILE)
        if path == SCHEMA or (path.is_relative_to("profiles") and not path.exists()):
            write_text(path, text, durable=False)
            written.append(str(path))
    console.print(f"Wrote {', '.join(written)}.")
    if OLD_PROFILE.exists():
        console.print(f"Any edits of your own are in {OLD_PROFILE}.")
