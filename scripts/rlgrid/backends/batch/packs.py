"""A pack's plan and marks in S3."""

import json
from dataclasses import dataclass
from typing import Any

from rlgrid import UserError
from rlgrid.backends.batch.aws import Store, reaching_aws
from rlgrid.backends.queues import Unreachable


@dataclass(frozen=True)
class S3Pack:
    """One pack's objects in S3. It serves as that pack's `PackMarks`."""

    store: Store
    name: str
    if_refused: type[UserError] = Unreachable  # a driver waits for access; a job must not

    def write_plan(self, plan: dict[str, Any]) -> None:
        """Store the plan, which is too long for a job's command."""
        self.store.s3.put_object(**self.store.at(self._plan), Body=json.dumps(plan).encode())

    def read_plan(self) -> dict[str, Any]:
        return dict(json.load(self.store.s3.get_object(**self.store.at(self._plan))["Body"]))

    def __contains__(self, mark: str) -> bool:
        key = self.store.key(self._path(mark))
        with reaching_aws(final=self.if_refused):
            found = self.store.s3.list_objects_v2(Bucket=self.store.bucket, Prefix=key, MaxKeys=1)
        return [entry["Key"] for entry in found.get("Contents", [])] == [key]

    def all(self) -> set[str]:
        with reaching_aws(final=self.if_refused):
            paths = self.store.paths(f"{self.name}/marks")
        return {path.removeprefix(self._path("")) for path in paths}

    def add(self, mark: str) -> None:
        with reaching_aws(final=self.if_refused):
            self.store.s3.put_object(**self.store.at(self._path(mark)), Body=b"")

    @property
    def _plan(self) -> str:
        return f"{self.name}/plan.json"

    def _path(self, mark: str) -> str:
        return f"{self.name}/marks/{mark}"
