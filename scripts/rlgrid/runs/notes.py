"""All that a reader of a finished run's scores must know."""

import re
from collections.abc import Iterator

from rlgrid.runs import extra_file
from rlgrid.runs.command import omitted_flags
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Result
from rlgrid.runs.run import Run


def notes_on(run: Run, folder: RunFolder, result: Result) -> list[str]:
    """Return the notes stored with the result, and those that depend on the study's settings."""
    notes = [*result.notes, *_about_command(run, result), *extra_file.notes(run, folder)]
    return list(dict.fromkeys(notes))


def _about_command(run: Run, result: Result) -> Iterator[str]:
    """Yield a note for each way in which a new run would get another command."""
    guess, stated = result.provenance.get("hydra"), run.trainer.get("hydra")
    if guess is not None and guess != stated:
        advice = "`hydra: true` or `false` settles that."
        yield (
            f"The trainer was taken {'for' if guess else 'not to be'} Hydra's, so its `key=value` "
            f"words got {'' if guess else 'no '}quotes. "
            f"{advice if stated is None else '`rlgrid reset` trains it again as `hydra` says.'}"
        )
    if "null" in (command := " ".join(result.provenance.get("command", []))):
        for key in omitted_flags(run.trainer, run.params):
            if re.search(rf" --?{re.escape(key)}[ =]null\b", command):
                yield f"The trainer got the text null for {key!r}, where new runs get no flag."
