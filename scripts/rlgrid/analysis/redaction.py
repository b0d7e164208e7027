"""The page is meant to be mailed, so no key or password may be in it."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlgrid.credentials import is_secret
from rlgrid.runs.run import Run
from rlgrid.sharing.privacy import HIDDEN, URL_LOGIN, Privacy

# `name=value`, `name: value` and `--name value`, as shells, JSON and Python spell them.
SETTING = re.compile(
    r"(?<![\w.-])([\w.-]{0,80}(?:key|token|secret|password))"
    r"""(['"]?[ \t]*[=:][ \t]*|[ \t]+(?!--))"""
    r"""(?=('[^'\n]*'|"[^"\n]*"|[^\s'"]+))""",
    re.I,
)
HINTS = ("key", "token", "secret", "password")
HEADER = re.compile(r"""(?i)(authorization['"]?[=:] *['"]?(?:\w+ )?|bearer )[\w.~+/=-]{12,}""")
PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY.*?(-----END [A-Z ]*PRIVATE KEY-*|\Z)"
    r"|\A((?!-----BEGIN).)*?-----END [A-Z ]*PRIVATE KEY-*",  # the end of a log may begin within it
    re.S,
)
TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
MARGIN = 512  # bytes before the end that is shown, in which a secret's name or start may lie


class Redaction:
    def __init__(self, root: Path, runs: Iterable[Run]) -> None:
        """A secret among the settings of `runs` is also known where it stands without its name."""
        distinct = {(run.env, run.label): run for run in runs}.values()
        named = {secret for run in distinct for secret in _secrets_in([run.params, run.trainer])}
        patterns = [os.fsdecode(known.pattern) for known in Privacy(root, [], named).secrets]
        # Longest first, since one secret may be part of another.
        self._known = [re.compile(p) for p in sorted(patterns, key=lambda p: (-len(p), p))]

    def __call__(self, text: str) -> str:
        text = text.encode(errors="replace").decode()  # a path need not be UTF-8
        if "PRIVATE KEY" in text:
            text = PRIVATE_KEY.sub(HIDDEN, text)
        for pattern in self._known:
            text = pattern.sub(HIDDEN, text)
        if "://" in text:
            text = URL_LOGIN.sub(f"{HIDDEN}@", text)
        lower = text.lower()
        if "bearer " in lower or "authorization" in lower:
            text = HEADER.sub(rf"\1{HIDDEN}", text)
        if any(hint in lower for hint in HINTS):
            for start, end in reversed(list(_secret_spans(text))):
                text = text[:start] + HIDDEN + text[end:]
        return text

    def end_of_log(self, path: Path, size: int) -> str:
        """Up to `size` characters, as a terminal would leave them."""
        with suppress(OSError), path.open("rb", buffering=0) as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - size - MARGIN))
            text = TERMINAL_CODE.sub("", file.read(size + MARGIN).decode(errors="replace"))
            text = self(text).rstrip()
            if start or len(text) > size:
                text = re.split("[\r\n]", text[-size:], maxsplit=1)[-1]
            return "\n".join(line.rstrip().rpartition("\r")[2] for line in text.split("\n"))
        return ""


def _secret_spans(text: str) -> Iterator[tuple[int, int]]:
    end = 0
    for found in SETTING.finditer(text):
        name, between, value = found.groups()
        if found.start() < end or (between.isspace() and not name.startswith("-")):
            continue
        quoted = value[0] in "'\""
        # In `m[use_token=1,lr=0.1]`, the value ends at the comma.
        if is_secret(name, value[1:-1] if quoted else re.split(r"(?<=.)[,&\])}]", value)[0]):
            end = found.end(3)
            yield found.start(3) + quoted, end - quoted


def _secrets_in(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _secrets_in(item, str(key))
    elif isinstance(value, list):
        for item in value:
            yield from _secrets_in(item, name)
        words = " ".join(map(str, value))  # they may be a command's
        if any(hint in words.lower() for hint in HINTS):
            yield from (words[start:end] for start, end in _secret_spans(words))
    elif isinstance(value, str) and is_secret(name, value):
        yield value
