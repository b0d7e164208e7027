"""A run's manifest in S3: which objects make up its folder, and who may change that.

Both lie in one object that is only ever written conditionally. So a writer that has lost its lease
can publish nothing, and an upload counts only once it is whole.
"""

import json
import threading
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime
from typing import Any

from botocore.exceptions import ClientError

from rlgrid.backends.batch.aws import Store, error_code

LEASE_SECONDS = 120
CONFLICTS = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


class LeaseLost(Exception):
    """Another writer has taken the lease, so this one may publish nothing more."""


@dataclass(frozen=True)
class CopyManifest:
    holder: str | None = None
    # By path in the run folder: an entry as parts.py makes it, or the `link` of a symlink.
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    history: list[str] = field(default_factory=list)  # the token of each attempt
    revision: int = 0  # makes each write differ, and so gives it a new ETag


class ManifestObject:
    """The S3 object that holds a manifest. `value` is what was last read or written."""

    def __init__(self, store: Store, path: str) -> None:
        self.store, self.path = store, path
        self.value = CopyManifest()
        self._etag: str | None = None
        self._mutex = threading.Lock()

    def read(self) -> bool:
        """Read the manifest, and return whether someone holds the lease, by S3's own clock."""
        try:
            answer = self.store.s3.get_object(**self.store.at(self.path))
        except ClientError as error:
            if error_code(error) != "NoSuchKey":
                raise
            self.value, self._etag = CopyManifest(), None
            return False
        self.value, self._etag = CopyManifest(**json.load(answer["Body"])), answer["ETag"]
        now = parsedate_to_datetime(answer["ResponseMetadata"]["HTTPHeaders"]["date"])
        age = (now - answer["LastModified"]).total_seconds()
        return self.value.holder is not None and age < LEASE_SECONDS

    def try_lease(self, holder: str) -> bool:
        """Take the lease unless another holds it, and return whether that worked."""
        is_held = self.read()
        if is_held and self.value.holder != holder:
            return False
        return self._write(holder=holder)

    def update(self, **changes: Any) -> None:
        """Write these changes, which also renews the lease. Raise LeaseLost if another has it."""
        with self._mutex:
            holder = self.value.holder
            # A conflict may be with our own write, which boto3 repeats if the answer is lost.
            while not self._write(**changes):
                self.read()
                if self.value.holder != holder:
                    self.value, self._etag = CopyManifest(holder), '"lost"'  # no write matches it
                    raise LeaseLost

    def break_lease(self, holder: str) -> None:
        """End the lease of a holder that is known to be dead, so that the next need not wait."""
        self.read()
        if self.value.holder == holder:
            self._write(holder=None)

    def _write(self, **changes: Any) -> bool:
        """Write the changes and return True, or return False if the object changed meanwhile."""
        value = replace(self.value, revision=self.value.revision + 1, **changes)
        condition = {"IfMatch": self._etag} if self._etag else {"IfNoneMatch": "*"}
        try:
            answer = self.store.s3.put_object(
                **self.store.at(self.path), Body=json.dumps(vars(value)).encode(), **condition
            )
        except ClientError as error:
            if error_code(error) in CONFLICTS:
                return False
            raise
        self.value, self._etag = value, answer["ETag"]
        return True
