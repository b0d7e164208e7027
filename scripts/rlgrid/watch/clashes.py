"""Finding a file that several runs overwrite and load, such as a checkpoint beside the script."""

import re

from rlgrid.runs.file_kinds import is_excluded
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.run import Run
from rlgrid.runs.snapshot import name_of
from rlgrid.watch import written
from rlgrid.watch.journal import Observations

LIBRARY_CACHE = re.compile(r"/\.|(?i:cache)")  # outside the study folder


def clash(run: Run, folder: JobFolder) -> str | None:
    """Return an error message if the attempt loaded a file that another run had overwritten."""
    root = folder.root
    seen = Observations.of(folder)
    # It read a file and then wrote it, or read a new version that it had not written itself.
    suspects = {path for path in seen.inputs if path in seen.paths["write"]}
    suspects |= {path for path, read in seen.fresh.items() if read - seen.wrote[path]}
    writes = written.writes(root) if suspects else []
    for path in sorted(suspects):
        name = name_of(path, root)
        is_exempt = name.startswith("/") and LIBRARY_CACHE.search(name)
        if is_exempt or is_excluded(name, run.trainer.get("code", [])):
            continue
        saved = _saved([entry for entry in writes if entry.path == path], seen.began)
        others = [jobs.split()[0] for jobs, _ in saved if run.id not in jobs.split()]
        # A file that always gets the same content, such as a download, does no harm.
        if others and len({checksum for _, checksum in saved}) > 1:
            return (
                f"it loaded {name}, which {others[-1]} writes too, so runs get each other's "
                "files. Save it in {work_dir}, or in the folder in which the trainer starts. "
                f'If it changes no result, give the trainer `code: ["!{name}"]`.'
            )
    return None


def _saved(writes: list[written.Write], began: int) -> list[tuple[str, str]]:
    """Return (jobs, checksum) for the version that a file had at `began`, and each later one."""
    first = next((at for at, entry in enumerate(writes) if int(entry.began) >= began), len(writes))
    saved: list[tuple[str, str]] = []
    for at, (_, job, _, content) in enumerate(writes):
        if content == "new" and at <= first:  # somebody had deleted it
            saved = []
        elif content not in ("", "new"):
            saved = [*saved, (job, content)] if at >= first else [(job, content)]
    return saved
