"""The end of an attempt's log, as the report's page shows it.

Only the runner knows the secrets that a trainer could print. If it knows any, it leaves a copy
of the end without them, which the page shows instead. The log itself is never changed.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rlgrid.credentials import Secrets
from rlgrid.files import write_text
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.run import Run

LONGEST = 4000  # characters
MAX_BYTES_READ = 2**20  # a progress bar may fill that much with a single line
MARGIN = 512  # further characters searched for secrets, as one may begin before the shown part
TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
WITHHELD = "This attempt was cut off before keys could be taken out of its output. See its log."


def known_secrets(run: Run) -> Secrets:
    """Return the secrets that a trainer started by this process could print."""
    container = run.trainer.get("container")
    passed = container["secrets"] if container else []
    return Secrets(others=[os.environ.get(name, "") for name in passed])


def withhold(folder: JobFolder, attempt: Attempt) -> None:
    """Have the page show a notice until `release`, so that a killed runner leaks no secret."""
    _shown_file(folder, attempt.number).write_text(WITHHELD)


def release(folder: JobFolder, attempt: Attempt, secrets: Secrets) -> None:
    """Replace the notice of `withhold` by the end of the log, without its secrets."""
    log = folder.log(attempt.number, attempt.culprit)
    with suppress(OSError):  # on a full disk, it stays withheld
        cleared = end_of(log, LONGEST + MARGIN, secrets.hide_known)
        write_text(_shown_file(folder, attempt.number), cleared, durable=False)


def shown(folder: JobFolder, number: int, culprit: str | None, size: int, secrets: Secrets) -> str:
    """Return the log's last `size` characters for the page. `culprit` is the failed process."""
    copy = _shown_file(folder, number)
    return end_of(copy if copy.exists() else folder.log(number, culprit), size, secrets.hide)


def end_of(path: Path, size: int, hide: Callable[[str], str]) -> str:
    """Return the last `size` characters as a terminal would show them, passed through `hide`."""
    with suppress(OSError), path.open("rb", buffering=0) as file:
        length = file.seek(0, os.SEEK_END)
        wanted = size + MARGIN
        for count in (wanted, MAX_BYTES_READ):  # read more if progress bars leave too little
            start = file.seek(max(0, length - count))
            lines = TERMINAL_CODE.sub("", file.read().decode(errors="replace")).split("\n")
            text = "\n".join(line.rstrip().rpartition("\r")[2] for line in lines).rstrip()
            if not start or len(text) >= size:
                break
        is_cut = start > 0 or len(text) > size
        text = hide(text[-wanted:])[-size:]
        return text.split("\n", 1)[-1] if is_cut else text
    return ""


def _shown_file(folder: JobFolder, number: int) -> Path:
    return folder.log(number).with_suffix(".shown")
