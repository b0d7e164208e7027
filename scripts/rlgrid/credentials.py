"""Finding and hiding keys and passwords: in the page, the cards, the trackers and the records."""

import json
import netrc
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

HIDDEN = "HIDDEN"
SHORTEST = 4  # anything shorter is in every text
SHORTEST_UNIQUE = 12  # anything shorter turns up by chance: within a word, or in a model's weights

TOKEN_SHAPES = (
    r"hf_[A-Za-z0-9]{30,}",
    r"wandb_v1_\w{30,}",
    r"gh[opsu]_[A-Za-z0-9]{30,}",
    r"github_pat_\w{30,}",
    r"sk-(?<![A-Za-z0-9]sk-)(?:proj|ant|svcacct)-[\w-]{30,}",
    r"xox[abprs]-[A-Za-z0-9-]{20,}",
    r"hooks\.slack\.com/services/[\w/]{20,}",
    r"discord\.com/api/webhooks/\d+/[\w-]{20,}",
    r"(?<=/bot)\d{6,}:[\w-]{30,}",
    r"A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9+/])",
    r"-----BEGIN [A-Z ]*PRIVATE KEY",
)
_TOKEN = re.compile("|".join(TOKEN_SHAPES))
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY.*?(-----END [A-Z ]*PRIVATE KEY-*|\Z)"
    r"|\A((?!-----BEGIN).)*?-----END [A-Z ]*PRIVATE KEY-*",  # the end of a log may begin within it
    re.S,
)
# A password may hold / and @. What follows a host's colon is a port.
URL_LOGIN = re.compile(r"""(?<=://)(?!git@)(?:[^/\s:@]*:(?!\d{1,5}/)[^\s'"]{0,200}|[^/\s]+)@""")
_HEADER = re.compile(
    r"""(?i)(authorization['"]?[=:] *['"]?(?:\w+ )?|bearer )[\w.~+/=-]{12,}"""
    r"""|(cookie['"]?: *['"]?)[\w.-]+=[^'"\n]+"""
    r"""|((?:curl|wget)\b[^\n]{0,200}? (?:-u|--user)[ =]['"]?[^\s:]+:)[^\s'"]+"""
)
_HEADER_WORDS = ("bearer ", "authorization", "cookie", "curl", "wget")

_ENDINGS = (
    r"key|token|secret|pass(?:word|wd|phrase)?|pwd|auth|credentials?|webhook|sig(?:nature|(?==))"
)
_HINT = re.compile(_ENDINGS)
_SECRET_NAME = re.compile(
    r"(?:(?P<password>password|passwd|passphrase|(?<=[-_.])pwd"
    r"|(?:db|database|sql|postgres|pg|redis|mongo|user|admin|mail|smtp|ftp|ssh|proxy)[-_.]?pass)"
    r"|(?P<token>token)|(?P<login>(?<![a-z])(?<!no[-_])(?:auth|credentials?))"
    r"|(?:api|wandb|access|secret|private)[-_. ]?key|secret|(?P<vague>key|(?<=[-_.])pass))$"
)
# As in `api_keys` or `TOKEN_BACKUP`. The value must look random, since `token_dim` fits too.
_SUFFIX = r"s?(?:\d{1,3}|[-_.][a-z\d]{1,20})?"
_RELATED_NAME = re.compile(rf"(?:key|token|secret|password|webhook){_SUFFIX}$|\bsig(nature)?$")
# Sequence models have tokens too.
_VOCABULARY = re.compile(
    r"(^|[^a-z])(pad|padding|[bes]os|eot|unk|sep|cls|class|mask|start|end|stop|special|blank|null"
    r"|action|state|obs|reward|return|goal|task|image|text|next|last|first|per)[-_.]?token$"
)
_NO_VALUE = re.compile(r"|true|false|none|null|\{[\w.]+\}|\$\{\w+\}")
_SMALL_NUMBER = re.compile(r"-?(\d{1,7}|\d+\.\d*|[\d.]+e[-+]?\d{1,3})")
_LITERAL = re.compile(r"(?=.*\d)[\w/+=-]{12,}")
_RANDOM = re.compile(r"(?=[a-z]*\d)[a-z\d]{16}|[\da-f]{8}(-[\da-f]{4}){3}")
_SECRET_FILE = re.compile(r"(secrets?|credentials?|password|[_/]key|^key|token)(\.\w+)?$|\.pem$")
# `name=value`, `name: value`, `--name value` and a table's row, as programs print them.
_SETTING = re.compile(
    rf"(?<![\w.-])((?:(?:api|access|secret) )?[\w.-]{{0,80}}(?:{_ENDINGS}){_SUFFIX})"
    r"""(['"]?[ \t]*[=:|│┃][ \t]*|[ \t]+(?!--))"""
    r"""(?=('[^'\n]*'|"[^"\n]*"|\[["'][^\]\n]{1,2048}\]|[^\s'"]{1,2048}))""",
    re.I,
)


def is_secret(name: str, value: object) -> bool:
    """`pad_token: 0`, `eos_token: </s>` and `obs_key: image` are not, for all their names."""
    name, text = name.lower(), str(value).lower()
    if not (kind := _SECRET_NAME.search(name)):
        is_related = _RELATED_NAME.search(name) and not text.startswith(("/", "~", "./"))
        return bool(is_related and _RANDOM.search(text[:200]))
    if _NO_VALUE.fullmatch(text) or _VOCABULARY.search(name):
        return False
    if kind["vague"]:
        return bool(_RANDOM.search(text[:200]))
    if kind["token"] and (len(text) < 6 or text[0] in "<["):
        return False
    if kind["login"] and text.startswith(("/", "~", "./", "{", "[")):  # it is elsewhere, or within
        return False
    return bool(kind["password"]) or not _SMALL_NUMBER.fullmatch(text)


def holds_secret(name: str, content: bytes, is_program: bool) -> bool:
    """Whether a file is named like a key, or sets one. A program may also just pass one on."""
    text = content.decode(errors="replace")
    if _SECRET_FILE.search(name.lower()) or _TOKEN.search(text):
        return True
    assigned = _named_in(text, only_assigned=True)
    values = (re.split("[,)]", text[start:end], maxsplit=1)[0] for start, end in assigned)
    return any(not is_program or _LITERAL.fullmatch(value) for value in values)


def is_public(url: str) -> bool:
    """A user's name alone is no secret."""
    has_password = any(":" in login for login in URL_LOGIN.findall(url))
    return not (has_password or _TOKEN.search(url) or any(_named_in(url)))


def without_named(text: str) -> str:
    """Hide the values that follow a secret's name."""
    parts, done = [], 0
    for start, end in _named_in(text):
        parts += [text[done:start], HIDDEN] * (start >= done)  # one value may hold another
        done = max(done, end)
    return "".join([*parts, text[done:]])


def without_evident(text: str) -> str:
    """Hide all that a name or a shape gives away."""
    text = text.encode(errors="replace").decode()  # a path need not be UTF-8
    if "PRIVATE KEY" in text:
        text = _PRIVATE_KEY.sub(HIDDEN, text)
    text = _TOKEN.sub(HIDDEN, text)
    if "://" in text:
        text = URL_LOGIN.sub(f"{HIDDEN}@", text)
    lower = text.lower()
    if any(word in lower for word in _HEADER_WORDS):
        text = _HEADER.sub(rf"\1\2\3{HIDDEN}", text)
    return without_named(text)


def masked(setting: Any, names: tuple[str, ...] = ()) -> Any:
    """A copy in which each value under a secret's name is hidden. `names` are the keys above it."""
    match setting:
        case dict():
            return {key: masked(item, (*names, str(key))) for key, item in setting.items()}
        case list():  # it may be the words of a command
            flags = [(), *((w,) if re.fullmatch(r"-[^=\s]+", str(w)) else () for w in setting)]
            return [
                masked(item, names if str(item).startswith("--") else names + flag)
                for item, flag in zip(setting, flags, strict=False)
            ]
    is_hidden = any(_is_under(names[: end + 1], setting) for end in range(len(names)))
    return HIDDEN if is_hidden else setting


class Secrets:
    """Those that this process could log in with, and those that `settings` hold."""

    def __init__(self, settings: Iterable[Any] = (), others: Iterable[str] = ()) -> None:
        values = [*others, *(value for name, value in os.environ.items() if is_secret(name, value))]
        with suppress(OSError, ValueError, netrc.NetrcParseError):  # `wandb login` writes there
            values += [login[2] for login in netrc.netrc(os.environ.get("NETRC")).hosts.values()]
        values += [value for setting in settings for value in _held_by(setting)]
        spellings = {each for value in values if len(value) >= SHORTEST for each in _spelt(value)}
        # Longest first, since one secret may be part of another.
        self.known = sorted(spellings, key=lambda value: (-len(value), value))

    def in_files(self) -> list[re.Pattern[bytes]]:
        """What marks a file as holding a secret."""
        unique = (re.escape(value) for value in self.known if len(value) >= SHORTEST_UNIQUE)
        return [re.compile(os.fsencode(pattern)) for pattern in (*TOKEN_SHAPES, *unique)]

    def without_known(self, text: str) -> str:
        for value in (value for value in self.known if value in text):
            whole = rf"(?<![^\W_])(?<!\d\.){re.escape(value)}(?![^\W_])"
            text = re.sub(whole if len(value) < SHORTEST_UNIQUE else re.escape(value), HIDDEN, text)
        return text

    def hide(self, text: str) -> str:
        return without_evident(self.without_known(text))


def without_secrets(text: str) -> str:
    return Secrets().hide(text)


def cause(error: BaseException) -> str:
    """A client's error in one line. Servers may quote the key, which has 40 hex digits."""
    text = " ".join(str(error).split()) or type(error).__name__
    return re.sub(r"\b[0-9a-f]{40}\b", HIDDEN, without_secrets(text))[:400]


def _is_under(names: tuple[str, ...], value: object) -> bool:
    """Whether the last name makes it a secret: alone, or with the one before, as `wandb.key`."""
    return any(is_secret(".".join(map(str, names[-count:])), value) for count in (1, 2))


def _named_in(text: str, only_assigned: bool = False) -> Iterator[tuple[int, int]]:
    """Where the values stand that follow a secret's name."""
    for found in _SETTING.finditer(text) if _HINT.search(text.lower()) else ():
        name, between, value = found.groups()
        # "the token expired" is a sentence, and "token 3f9a0c71d2e8" is not.
        is_prose = between == " " and not name.startswith("-") and not _LITERAL.match(value)
        if is_prose or (only_assigned and between.isspace()):
            continue
        quoted = value[0] in "'\""
        # In `m[use_token=1,lr=0.1]`, the value ends at the comma.
        own = value[1:-1] if quoted else re.split(r"(?<=.)[,&\])}]", value, maxsplit=1)[0]
        if is_secret(name, own) and value != f"{HIDDEN}]":  # the end of a variant's label
            yield found.start(3) + quoted, found.end(3) - quoted


def _spelt(value: str) -> list[str]:
    """As it is, and within JSON, Python, a shell's quotes and a URL."""
    in_shell, in_url = value.replace("'", """'"'"'"""), quote(os.fsencode(value), safe="")
    return [value, json.dumps(value)[1:-1], repr(value)[1:-1], in_shell, in_url]


def _held_by(setting: Any, names: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(setting, dict):
        for key, item in setting.items():
            yield from _held_by(item, (*names, str(key)))
    elif isinstance(setting, list):  # it may be the words of a command
        for item in setting:
            yield from _held_by(item, names)
        yield from _held_by(shlex.join(map(str, setting)))
    else:
        text = str(setting)
        # In `auth: {project: walker}`, a plain word is no secret wherever else it stands.
        if _is_under(names, text) or (masked(text, names) != text and re.search(r"\d", text)):
            yield text
        yield from (text[start:end] for start, end in _named_in(text))
        yield from (login.partition(":")[2][:-1] for login in URL_LOGIN.findall(text))
