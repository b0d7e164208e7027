"""Which installed packages a top-level module belongs to."""

import os

from .copies import content_of


class SitePackages:
    """A site-packages folder. Packages are named as their folders are, such as `numpy-2.1.0`."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        names = os.listdir(folder)
        records = (name for name in names if name.endswith((".dist-info", ".egg-info")))
        self._records = {name.partition("-")[0].lower(): name for name in records}
        self._modules = {name.partition(".")[0].lower() for name in names if "-" not in name}
        self._others: dict[str, bytes] | None = None

    def packages_of(self, module: str) -> "list[str]":
        if module.lower() in self._records:
            found = [self._records[module.lower()]]
        else:  # as `yaml` is of PyYAML
            if self._others is None:
                unmatched = self._records.keys() - self._modules
                self._others = {self._records[name]: self._files(name) for name in unmatched}
            starts = [os.fsencode(f"\n{module}{end}") for end in "/.\n"]
            found = [name for name, text in self._others.items() if any(s in text for s in starts)]
        return ["-".join(name.rpartition(".")[0].split("-")[:2]) for name in found]

    def _files(self, package: str) -> bytes:
        """Return the lines that list a package's modules or files."""
        record = f"{self._folder}/{self._records[package]}"
        listed = content_of(f"{record}/top_level.txt") or content_of(f"{record}/RECORD") or b""
        return b"\n%s\n" % listed
