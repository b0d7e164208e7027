"""What must not get out: secrets, local paths and host names."""

import json
import os
import re
import socket
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rlgrid.credentials import URL_LOGIN, Secrets, masked, without_named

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
    def __init__(
        self, root: Path, hosts: Iterable[str], secrets: Iterable[str] = (), settings: Any = None
    ) -> None:
        """A host's name that the card shows as a word of `settings` stays that word in files."""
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
        self._hosts_in_files = list(self._hosts.values())
        public = str(self.shown(settings))
        self._hosts_in_files = [
            _as_address(pattern) if name.isalpha() and re.search(pattern, public) else pattern
            for name, pattern in self._hosts.items()
        ]
        self.places = [re.compile(os.fsencode(p)) for p in (*self._folders, *self._hosts_in_files)]

    def without_places(self, text: str) -> str:
        """For a file's text: only this machine's own folders, since `/a/b` may be anything."""
        for folder in self._folders:
            text = re.sub(folder, "...", text)
        for host in self._hosts_in_files:
            text = re.sub(host, "HOST", text)
        return text

    def without_paths(self, text: str) -> str:
        """For text inside a model: of any absolute path, only the last name stays."""
        return ANY_PATH.sub(".../", self.without_places(text))

    def shown(self, setting: Any) -> Any:
        """A setting as it was typed, but for what is private."""
        return self._public(masked(setting))

    def _public(self, value: Any, is_address: bool = False) -> Any:
        match value:
            case dict():
                return {
                    self._public(key): self._public(item, is_address or _names_host(key))
                    for key, item in value.items()
                }
            case list():  # it may be the words of a command
                flags = [str(item).startswith("--") and _names_host(item) for item in value]
                pairs = zip(value, [False, *flags], strict=False)
                return [self._public(item, is_address or flag) for item, flag in pairs]
            case str():
                text = without_named(URL_LOGIN.sub("", value))
                return self._without_real_places(text, is_address)
        return value

    def in_code(self, code: str, settings: dict[str, Any]) -> str:
        """Code, with the settings in it as the card shows them."""
        for real, shown in _differences(settings, self.shown(settings)):
            for spell in (repr, json.dumps):
                code = code.replace(spell(real), spell(shown))
        return self._without_real_places(code)

    def _shown_path(self, found: re.Match[str]) -> str:
        """`/camera/rgb` and `/a|b/` only look like paths."""
        top = found[0].split("/")[1]  # empty after file:
        is_path = USUAL_ROOTS.fullmatch(top) or os.path.isdir(f"/{top}")  # noqa: PTH112
        return self.without_paths(found[0]) if is_path and top != "dev" else found[0]

    def _without_real_places(self, text: str, is_address: bool = False) -> str:
        for folder in self._own_folders:
            text = re.sub(folder, "...", text)
        text = WHOLE_PATH.sub(self._shown_path, text)
        for name, pattern in self._hosts.items():
            if name.isalpha() and not is_address:  # `walker` may as well be an env
                pattern = _as_address(pattern)
            text = re.sub(pattern, "HOST", text)
        return text


def _as_address(host: str) -> str:
    keys = [key + mark for key in ("host", "hostname") for mark in ("=", " ", ": ", '": "')]
    behind = "|".join(f"(?<={text})" for text in ("://", "@", *keys))
    return rf"(?:{behind}){host}|{host}(?=:[\d/])"


def _differences(real: Any, shown: Any) -> Iterator[tuple[str, str]]:
    if isinstance(shown, dict):
        real, shown = list(real.values()), list(shown.values())
    if isinstance(shown, list):
        for pair in zip(real, shown, strict=False):
            yield from _differences(*pair)
    elif isinstance(real, str) and real != shown:
        yield real, shown


def _names_host(key: object) -> bool:
    return bool(HOST_SETTING.search(str(key)))
