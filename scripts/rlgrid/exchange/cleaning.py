"""Taking secrets, and all that names an author, out of an archive. And checking that it is so."""

import getpass
import re
import socket
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from rlgrid.credentials import HIDDEN, TOKEN_SHAPES, Secrets
from rlgrid.runs import commits
from rlgrid.runs.meaning import meaning
from rlgrid.sharing import contents
from rlgrid.sharing.privacy import ANY_PATH

ANONYMOUS = "anonymous"
HOME = r"/(?:home|Users)/(\w[\w.-]*)"
PATH_START, PATH_END = r"(?<![\w.}~-])", r"(?![\w.-])"
NOBODY_S = {"root", "user", "ubuntu", "admin", "runner", "ec2-user", "jovyan", "localhost"}
SHORTEST_NAME = 3
SHORTEST_IN_BINARY = 6  # a shorter name turns up by chance in a model's weights


@dataclass
class Authors:
    """All that could tell who has made the runs."""

    folders: list[str] = field(default_factory=list)
    addresses: list[str] = field(default_factory=list)  # of git's remotes, and of e-mail
    names: dict[str, str] = field(default_factory=dict)  # each with what it is the name of

    @staticmethod
    def of(project: Path, roots: Iterable[str], hosts: Iterable[str], made: set[str]) -> "Authors":
        """`roots` are the runs' study folders, and `made` their commits."""
        folders = [str(project), str(project.resolve()), str(Path.home())]
        users = [
            getpass.getuser(),
            Path.home().name,
            *re.findall(HOME, " ".join([*roots, *folders])),
        ]
        people = commits.people(project, made)
        names = dict.fromkeys(users, "a user")
        names |= {name: "an author" for name in people if "@" not in name}
        for host in [socket.gethostname(), *hosts]:
            names |= dict.fromkeys([host, host.partition(".")[0]], "a host")
        remotes = [re.sub(r"(\.git)?/?$", "", url, count=1) for url in commits.remotes(project)]
        repositories = ["/".join(re.split("[/:]", url)[-2:]) for url in remotes]  # as lab/project
        return Authors(
            [folder for folder in folders if folder != "/"],
            [*remotes, *repositories, *(name for name in people if "@" in name)],
            {n: of for n, of in names.items() if len(n) >= SHORTEST_NAME and n not in NOBODY_S},
        )


class Cleaner:
    """Replaces secrets and, with `authors`, their paths and addresses.

    A bare name may be a word of the program, as for a user called max. So it is replaced only where
    that changes nothing, or if it is in `hide`. Elsewhere, `leftovers` finds it.
    """

    def __init__(self, secrets: Secrets, authors: Authors | None, hide: list[str]) -> None:
        self._secrets, self.is_anonymous = secrets, bool(authors)
        self._authors = authors or Authors()
        self._sure = [(re.compile("|".join(TOKEN_SHAPES)), HIDDEN)]
        if authors:
            folders = f"{PATH_START}(?:{_any_of(authors.folders[:2])}){PATH_END}"
            homes = f"{PATH_START}(?:{_any_of(authors.folders)}|{HOME}){PATH_END}"
            in_path = f"(?<=[/~])(?:{_any_of(authors.names)})(?=/)"
            self._sure += [
                (re.compile(_any_of(authors.addresses), re.I), ANONYMOUS),
                (re.compile(folders), f"/{ANONYMOUS}"),
                (re.compile(homes), f"/{ANONYMOUS}-home"),
                (re.compile(in_path), ANONYMOUS),
            ]
        self._sure.append((_words(hide), ANONYMOUS))
        self._names = _words(self._authors.names)
        self.setting, self.remark = cache(self._setting), cache(self._remark)

    def _setting(self, text: str) -> str:
        """Clean a text that a program depends on, such as a param or a file's name."""
        return self._replace(self._secrets.hide_known(text))

    def _remark(self, text: str) -> str:
        """Clean a text that is only read by people, such as an error."""
        text = self._replace(self._secrets.hide(text))
        return self._names.sub(ANONYMOUS, ANY_PATH.sub(".../", text)) if self.is_anonymous else text

    def file(self, name: str, content: bytes) -> bytes:
        """Clean a text file, and return any other as it is."""
        if b"\0" in content:
            return content
        for secret in self._secrets.in_files():
            content = secret.sub(HIDDEN.encode(), content)
        text = self._replace(content.decode(errors="surrogateescape"))
        sure, bold = (
            each.encode(errors="surrogateescape")
            for each in (text, self._names.sub(ANONYMOUS, text))
        )
        if sure != bold and (sense := meaning(sure, name)) and sense == meaning(bold, name):
            return bold  # the names stood in comments
        return sure

    def leftovers(self, top: Path, files: Iterable[Path]) -> Iterator[str]:
        """Yield a sentence for each file that still has a secret, or names an author."""
        authors = self._authors
        sought = {_words([name]).pattern: f"{name!r}, {of}" for name, of in authors.names.items()}
        sought |= {re.escape(address): f"the address {address}" for address in authors.addresses}
        folders = f"{PATH_START}(?:{_any_of(authors.folders)}|{HOME}){PATH_END}"
        patterns = {re.compile(p.encode(), re.I): what for p, what in sought.items()}
        patterns[re.compile(folders.encode())] = "a local path"
        patterns |= dict.fromkeys(self._secrets.in_files(), "a secret")
        short = {_words([n]).pattern.encode() for n in authors.names if len(n) < SHORTEST_IN_BINARY}
        for path in files:
            name = str(path.relative_to(top))
            for pattern, what in patterns.items():
                if pattern.search(name.encode(errors="surrogateescape")):
                    yield f"the name of {name} has {what}"
            with path.open("rb") as file:
                content = file.read(contents.BLOCK)
            if b"\0" in content or len(content) == contents.BLOCK:
                for pattern, what in patterns.items():
                    if pattern.pattern not in short and contents.holds(path, [pattern]):
                        yield f"{name} has {what}"
                continue
            for pattern, what in patterns.items():
                if found := pattern.search(content):
                    line = content.count(b"\n", 0, found.start()) + 1
                    yield f"{name}:{line} has {what}"

    def _replace(self, text: str) -> str:
        for pattern, replacement in self._sure:
            text = pattern.sub(replacement, text)
        return text


def _any_of(texts: Iterable[str]) -> str:
    """Return a pattern for any of the texts, the longest first. Without any, it never matches."""
    return "|".join(map(re.escape, sorted(texts, key=lambda text: (-len(text), text)))) or "(?!)"


def _words(words: Iterable[str]) -> re.Pattern[str]:
    return re.compile(f"(?<![A-Za-z0-9])(?:{_any_of(words)})(?![A-Za-z0-9])", re.I)
