"""What a call wants of results/. Its --config, or an edit since, may keep any file from saying."""

from contextlib import suppress
from dataclasses import dataclass

from rlgrid.files import Damaged, read_json, write_json
from rlgrid.runs.job_folder import read_record
from rlgrid.runs.lock import Lock

NAME = "claim"


@dataclass(frozen=True)
class Claim:
    driver: str  # the holder of the study's lock, in words
    file: str  # the study file, which may lie anywhere
    output: str  # the name of its report's folder
    runs: list[str]
    paths: list[str]  # those that its runs start from

    @staticmethod
    def read(lock: Lock) -> "Claim | None":
        with suppress(Damaged):
            if stored := read_json(path := lock.folder / NAME):
                return read_record(Claim, stored, path)
        return None

    def write(self, lock: Lock) -> None:
        write_json(lock.folder / NAME, vars(self), durable=False)
