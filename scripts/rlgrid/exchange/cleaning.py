"""Taking secrets, and all that names an author, out of an archive. And checking that it is so."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from rlgrid.credentials import HIDDEN, TOKEN_SHAPES, Secrets, hide_literal_secrets
from rlgrid.exchange.authors import HOME, Authors
from rlgrid.runs.meaning import meaning
from rlgrid.sharing import contents
from rlgrid.sharing.privacy import ANY_PATH

ANONYMOUS = "anonymous"
SHORTEST_IN_BINARY = 6  # a shorter name turns up by chance in a model's weights


class Cleaner:
    """Replaces secrets and, with `authors`, their paths and addresses.

    A bare name may be a word of the program, as for a user called max. So it is replaced only where
    that changes nothing, or if it is in `hide`. Elsewhere, `leftovers` finds it.
    """

    def __init__(self, secrets: Secrets, authors: Authors | None, hide: list[str]) -> None:
        self._secrets, self.is_anonymous = secrets, bool(authors)
        self._authors = authors or Authors()
        self._projects = _paths(_any_of(self._authors.projects))
        self._homes = _paths(f"{_any_of(self._authors.home)}|{HOME}")
        self._replacements = [(re.compile("|".join(TOKEN_SHAPES)), HIDDEN)]
        if authors:
            self._replacements += [
                (re.compile(_any_of(authors.addresses), re.I), ANONYMOUS),
                (self._projects, f"/{ANONYMOUS}"),
                (self._homes, f"/{ANONYMOUS}-home"),
                (re.compile(f"(?<=[/~])(?:{_any_of(authors.names)})(?=/)"), ANONYMOUS),
            ]
        self._replacements.append((_words(_any_of(hide)), ANONYMOUS))
        self._names = _names(self._authors.names)
        self.clean_setting = cache(self._clean_setting)
        self.clean_remark = cache(self._clean_remark)

    def _clean_setting(self, text: str) -> str:
        """Clean a text that a program depends on, such as a param or a file's name."""
        return self._replace(self._secrets.hide_known(text))

    def _clean_remark(self, text: str) -> str:
        """Clean a text that is only read by people, such as an error."""
        text = self._replace(self._secrets.hide(text))
        return self._names.sub(ANONYMOUS, ANY_PATH.sub(".../", text)) if self.is_anonymous else text

    def clean_file(self, name: str, content: bytes) -> bytes:
        """Clean a text file, and return any other as it is."""
        if b"\0" in content:
            return content
        for secret in self._secrets.in_files():
            content = secret.sub(HIDDEN.encode(), content)
        text = self._replace(hide_literal_secrets(content.decode(errors="surrogateescape")))
        with_names = text.encode(errors="surrogateescape")
        without_names = self._names.sub(ANONYMOUS, text).encode(errors="surrogateescape")
        if with_names != without_names:
            sense = meaning(with_names, name)
            if sense and sense == meaning(without_names, name):  # they stood in comments
                return without_names
        return with_names

    def leftovers(self, files: Mapping[str, Path]) -> Iterator[tuple[str, str]]:
        """Yield each secret or author's name that the files still have, as what and where."""
        names, addresses = self._authors.names, self._authors.addresses
        sought = {_names([name]).pattern: f"{name!r}, {names[name]} name," for name in names}
        sought |= {re.escape(address): f"The address {address}" for address in addresses}
        patterns = {re.compile(p.encode(), re.I): what for p, what in sought.items()}
        for folders in (self._projects, self._homes):
            patterns[re.compile(folders.pattern.encode())] = "A local path"
        patterns |= dict.fromkeys(self._secrets.in_files(), "A secret")
        short = {
            _names([name]).pattern.encode() for name in names if len(name) < SHORTEST_IN_BINARY
        }
        in_binary = [pattern for pattern in patterns if pattern.pattern not in short]
        for name, path in files.items():
            in_name = name.encode(errors="surrogateescape")
            yield from ((patterns[p], f"the name of {name}") for p in patterns if p.search(in_name))
            with path.open("rb") as file:
                content = file.read(contents.BLOCK)
            if b"\0" not in content and len(content) < contents.BLOCK:
                for found in filter(None, (pattern.search(content) for pattern in patterns)):
                    line = content.count(b"\n", 0, found.start()) + 1
                    yield patterns[found.re], f"{name}:{line}"
            elif contents.holds(path, in_binary):
                yield from ((patterns[p], name) for p in in_binary if contents.holds(path, [p]))

    def _replace(self, text: str) -> str:
        for pattern, replacement in self._replacements:
            text = pattern.sub(replacement, text)
        return text


def _any_of(texts: Iterable[str]) -> str:
    """Return a pattern for any of the texts, the longest first. Without any, it never matches."""
    return "|".join(map(re.escape, sorted(texts, key=lambda text: (-len(text), text)))) or "(?!)"


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(f"(?<![A-Za-z0-9])(?:{pattern})(?![A-Za-z0-9])", re.I)


def _names(names: Collection[str]) -> re.Pattern[str]:
    """Return a pattern for names. One such as Max or Will counts only with its capital."""
    capitalised = {name for name in names if name.isalpha() and name.istitle()}
    return _words(f"{_any_of(set(names) - capitalised)}|(?-i:{_any_of(capitalised)})")


def _paths(folders: str) -> re.Pattern[str]:
    """Return a pattern for these folders, where one begins an absolute path."""
    return re.compile(rf"(?<![\w.}}~-])(?:{folders})(?![\w.-])")
