"""Whether the report on disk is the one that these inputs give. File times alone cannot tell."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rlgrid.analysis.baselines import baseline_files
from rlgrid.files import replacing, write_json
from rlgrid.runs.status import Status
from rlgrid.study import Study

MANIFEST = ".manifest.json"


def fingerprint(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()


def result_key(status: Status) -> str:
    """Changes whenever the run's curve may have."""
    return fingerprint(status.run.id, status.result, _stamp(status.folder.curve_csv))


def inputs_digest(study: Study, statuses: list[Status]) -> str:
    root = statuses[0].folder.root
    code = sorted(Path(__file__).parent.glob("*.*"))
    return fingerprint(
        [path.read_bytes() for path in code],
        (study.output_name, study.source.path.name, study.source.command_line),
        (study.file, study.suites, study.normalize),
        [(path, _stamp(path)) for path in baseline_files(study, root)],
        [
            result_key(s) if s.result else (s.run.id, s.state, s.step, s.error, s.log)
            for s in statuses
        ],
    )


def is_current(folder: Path, digest: str) -> bool:
    with suppress(OSError, ValueError):
        manifest = json.loads((folder / MANIFEST).read_bytes())
        return manifest["inputs"] == digest and all(
            _stamp(folder / name) == stamp for name, stamp in manifest["files"].items()
        )
    return False


class Output:
    """The files of one report.

    Each is stamped before it takes its place. So if two writers interleave, neither manifest
    fits the mixture, and the next call writes the report again.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._stamps: dict[str, list[int] | None] = {}

    @contextmanager
    def file(self, name: str) -> Iterator[Path]:
        with replacing(self.folder / name) as draft:
            yield draft
            self._stamps[name] = _stamp(draft)

    def write(self, name: str, content: str | bytes) -> None:
        with self.file(name) as draft:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)

    def finish(self, digest: str) -> None:
        for path in self.folder.glob("figures/[!.]*.p[nd][gf]"):
            if f"figures/{path.name}" not in self._stamps:
                path.unlink(missing_ok=True)
        write_json(self.folder / MANIFEST, {"inputs": digest, "files": self._stamps}, durable=False)


def _stamp(path: Path) -> list[int] | None:
    try:
        stat = path.stat()
    except OSError:
        return None
    return [stat.st_size, stat.st_mtime_ns]
