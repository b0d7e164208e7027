"""AWS clients, and the place in S3 that a profile names."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from rlgrid import UserError
from rlgrid.backends.batch import reasons
from rlgrid.backends.queues import Refused, Unreachable

MISSING = ("404", "NoSuchKey")


@cache
def client(service: str, region: str, tries: int = 3) -> Any:
    config = Config(retries={"mode": "standard", "total_max_attempts": tries}, connect_timeout=10)
    return boto3.Session().client(service, region_name=region, config=config)


@contextmanager
def reaching_aws(final: type[Exception] = Refused) -> Iterator[None]:
    """Turn boto3's errors into Unreachable if they may pass, and into `final` if not."""
    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "credentials" not in str(error).lower():
            raise  # it is not the plain RuntimeError that botocore has for expired credentials
        if isinstance(error, ClientError) and error_code(error) in MISSING:
            # Never Refused: that would also fail all other jobs that ask for the same resources.
            lacks = "S3 lacks a file that rlgrid has stored. Does a lifecycle rule delete objects?"
            raise (UserError if final is Refused else final)(lacks) from None
        client.cache_clear()  # only a new session reads the credentials again
        words, is_final = reasons.error(error)
        raise (final if is_final else Unreachable)(words) from None


def error_code(error: ClientError) -> str:
    return str(error.response["Error"]["Code"])


@dataclass(frozen=True)
class Store:
    """A bucket and a prefix in it. Each `path` is relative to the prefix."""

    url: str  # s3://bucket/prefix
    region: str

    @property
    def s3(self) -> Any:
        return client("s3", self.region)

    @property
    def bucket(self) -> str:
        return self.url.removeprefix("s3://").partition("/")[0]

    def key(self, path: str) -> str:
        prefix = self.url.removeprefix("s3://").partition("/")[2].strip("/")
        return f"{prefix}/{path}".removeprefix("/")

    def at(self, path: str) -> dict[str, str]:
        """Return boto3's arguments for the object at this path."""
        return {"Bucket": self.bucket, "Key": self.key(path)}

    def paths(self, folder: str) -> list[str]:
        keys = (entry["Key"] for entry in self._list(f"{folder}/", "Contents"))
        return [key.removeprefix(self.key("")) for key in keys]

    def folders(self, start: str) -> list[str]:
        """Return the names of the folders whose paths begin with `start`."""
        found = self._list(start, "CommonPrefixes", Delimiter="/")
        return [entry["Prefix"].split("/")[-2] for entry in found]

    def _list(self, start: str, kind: str, **options: str) -> Iterator[dict[str, Any]]:
        pages = self.s3.get_paginator("list_objects_v2").paginate(
            Bucket=self.bucket, Prefix=self.key(start), **options
        )
        return (entry for page in pages for entry in page.get(kind, []))
