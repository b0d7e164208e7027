"""Which runs each call wanted. No study file says so after `--config` or a change of branch."""

from dataclasses import dataclass, field
from pathlib import Path

from rlgrid.files import fingerprint, write_json
from rlgrid.runs.codec import read_if_whole
from rlgrid.runs.folder import DRIVERS
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.run import CodeRecord

CALLS = RESULTS / "calls"


def folder_tag(root: Path) -> str:
    """Return a suffix for file names that differs between copies of the study folder."""
    return fingerprint(str(root), root.stat().st_ino)[:8]


@dataclass(frozen=True)
class CallRecord:
    """What a call wanted. The latest one is stored for each report's name and each branch."""

    driver: str  # the holder of the study's lock, in words
    file: str  # the study file, which may lie anywhere
    output: str  # the name of its report's folder
    runs: list[str]
    paths: list[str]  # those that its runs start from
    branch: str | None = None
    has_config: bool | None = None  # whether --config changed the study; format 2 does not say
    earlier: list[str] = field(default_factory=list)  # stored runs that earlier calls wanted
    code: CodeRecord | None = None  # of the runs that it began
    replaces: bool = True  # whether it trained outdated runs again
    time: float = 0

    @property
    def is_scratch(self) -> bool:
        """Whether `--config` changed the study without renaming it."""
        return self.output.endswith("-scratch")

    @staticmethod
    def all(root: Path, output: str = "*") -> "list[CallRecord]":
        """Return the stored records for the report `output`, or for all, with the latest last."""
        paths = [
            *(root / DRIVERS).glob(f"{output}/claim"),  # where format 2 kept them
            *(root / CALLS).glob(f"{output}/*.json"),
        ]
        records = filter(None, (read_if_whole(CallRecord, path) for path in paths))
        return sorted(records, key=lambda record: record.time)

    def write(self, root: Path) -> None:
        name = f"{fingerprint(self.branch)[:8]}-{folder_tag(root)}.json"
        write_json(root / CALLS / self.output / name, vars(self), durable=False)
