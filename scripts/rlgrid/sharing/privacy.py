"""Hiding local paths and host names in what is published. `credentials` finds the secrets."""

import json
import os
import re
import socket
import sys
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from rlgrid.credentials import Secrets, masked, without_logins

# The folders of an absolute path, but not of a relative one, of {root}/... or of a web address.
ANY_PATH = re.compile(r"(?:file://|(?<![\w/.~}>*\])]))/(?:[^\s/'\",;:]+/)+")
WHOLE_PATH = re.compile(rf"{ANY_PATH.pattern}[^\s'\",;:]*")
# Where clusters and other machines keep their users' files.
USUAL_ROOTS = re.compile(
    r"(home|users?|u|scratch|work|data|projects?|mnt|media|opt|srv|net|nfs|lustre|gpfs|beegfs"
    r"|cluster|storage|shared?|volumes|private|tmp|var|root)\d*",
    re.I,
)
HOST_SETTING = re.compile(r"(host|hostname|server|node|addr|address)s?$", re.I)
# Anything shorter turns up by chance, as a word or in a model's weights.
SHORTEST_HOST = 5


class Privacy:
    """Hides local paths, host names and secrets in a run's settings and files.

    `secrets` and `places` (folders and hosts) are the patterns to search its files for.
    """

    def __init__(
        self, root: Path, hosts: Iterable[str], secrets: Iterable[str] = (), settings: Any = None
    ) -> None:
        """Files hide a host only in addresses if `settings` have its name, as the env `walker`."""
        self.secrets = Secrets(others=secrets).in_files()
        folders = {root, root.resolve(), Path.home(), Path(sys.prefix), Path(sys.base_prefix)}
        # Longest first. A folder such as /root or /usr is the same on every machine.
        own = sorted((str(f) for f in folders if len(f.parts) > 2), key=len, reverse=True)
        self._own_folders = [*map(re.escape, own)]
        self._folders = [*self._own_folders, r"/home/\w[\w.-]+", r"/Users/\w[\w.-]+"]
        names = {n for host in [socket.gethostname(), *hosts] for n in (host, host.split(".")[0])}
        self._hosts = {
            # As a whole word. A pattern that starts with plain text is searched far quicker.
            name: rf"{re.escape(name)}(?<![A-Za-z0-9]{re.escape(name)})(?![A-Za-z0-9])"
            for name in sorted(names - {"localhost"}, key=len, reverse=True)
            if len(name) >= SHORTEST_HOST
        }
        self._hosts_in_files = list(self._hosts.values())  # `shown` needs a first version
        public = str(self.shown(settings))
        self._hosts_in_files = [
            _as_address(pattern) if name.isalpha() and re.search(pattern, public) else pattern
            for name, pattern in self._hosts.items()
        ]
        self.places = [re.compile(os.fsencode(p)) for p in (*self._folders, *self._hosts_in_files)]

    def hide_places(self, text: str) -> str:
        """Hide hosts and known local folders. Other text like `/a/b` stays: it may be no path."""
        for folder in self._folders:
            text = re.sub(folder, "...", text)
        for host in self._hosts_in_files:
            text = re.sub(host, "HOST", text)
        return text

    def hide_paths(self, text: str) -> str:
        """Hide hosts, and turn every absolute path such as `/a/b/c.py` into `.../c.py`."""
        return ANY_PATH.sub(".../", self.hide_places(text))

    def shown(self, setting: Any) -> Any:
        """Return a setting as it was typed, but with its secrets, paths and hosts hidden."""
        return self._shown(masked(setting))

    def _shown(self, value: Any, is_address: bool = False) -> Any:
        """Hide what is private in each text. `is_address`: a key or flag above names a host."""
        match value:
            case dict():
                return {
                    self._shown(key): self._shown(item, is_address or _names_host(key))
                    for key, item in value.items()
                }
            case list():  # it may be the words of a command
                return [
                    self._shown(item, is_address or (str(flag)[:2] == "--" and _names_host(flag)))
                    for flag, item in pairwise(["", *value])
                ]
            case str():
                return self._hide_places_in_setting(without_logins(value), is_address)
        return value

    def in_code(self, code: str, settings: dict[str, Any]) -> str:
        """Return the card's code for loading a model, without private `settings` or paths."""
        for real, shown in _differences(settings, self.shown(settings)):
            for spell in (repr, json.dumps):
                code = code.replace(spell(real), spell(shown))
        return self._hide_places_in_setting(code)

    def _shown_path(self, found: re.Match[str]) -> str:
        """Shorten a match if it is a real path. `/camera/rgb` and `/a|b/` only look like paths."""
        top = found[0].split("/")[1]  # empty after file:
        is_path = USUAL_ROOTS.fullmatch(top) or os.path.isdir(f"/{top}")  # noqa: PTH112
        return self.hide_paths(found[0]) if is_path and top != "dev" else found[0]

    def _hide_places_in_setting(self, text: str, is_address: bool = False) -> str:
        for folder in self._own_folders:
            text = re.sub(folder, "...", text)
        text = WHOLE_PATH.sub(self._shown_path, text)
        for name, pattern in self._hosts.items():
            if name.isalpha() and not is_address:  # `walker` may as well be an env
                pattern = _as_address(pattern)
            text = re.sub(pattern, "HOST", text)
        return text


def _as_address(host: str) -> str:
    """Narrow a host's pattern to where it is clearly an address, as in `tcp://a` or `a:80`."""
    keys = [key + mark for key in ("host", "hostname") for mark in ("=", " ", ": ", '": "')]
    behind = "|".join(f"(?<={text})" for text in ("://", "@", *keys))
    return rf"(?:{behind}){host}|{host}(?=:[\d/])"


def _differences(real: Any, shown: Any) -> Iterator[tuple[str, str]]:
    """Yield each text of a setting that is shown differently, with what is shown."""
    if isinstance(shown, dict):
        real, shown = list(real.values()), list(shown.values())
    if isinstance(shown, list):
        for pair in zip(real, shown, strict=False):
            yield from _differences(*pair)
    elif isinstance(real, str) and real != shown:
        yield real, shown


def _names_host(key: object) -> bool:
    return bool(HOST_SETTING.search(str(key)))
