"""The one scanner for secrets, used for the page, cards, trackers, snapshots and published files.

A secret is recognised in three ways: by its shape, by the name that it follows, or by being one of
the values that `Secrets` knows from the environment and the settings.
"""

import json
import netrc
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any
from urllib.parse import quote

HIDDEN = "HIDDEN"
SHORTEST = 4  # anything shorter is in every text
SHORTEST_UNIQUE = 12  # anything shorter turns up by chance: within a word, or in a model's weights

# Secrets that have a shape of their own.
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
_URL_LOGIN = re.compile(r"""(?<=://)(?!git@)(?:[^/\s:@]*:(?!\d{1,5}/)[^\s'"]{0,200}|[^/\s]+)@""")
_HEADER = re.compile(
    r"""(?i)(authorization['"]?[=:] *['"]?(?:\w+ )?|bearer )[\w.~+/=-]{12,}"""
    r"""|(cookie['"]?: *['"]?)[\w.-]+=[^'"\n]+"""
    r"""|((?:curl|wget)\b[^\n]{0,200}? (?:-u|--user)[ =]['"]?[^\s:]+:)[^\s'"]+"""
)
_HEADER_WORDS = ("bearer ", "authorization", "cookie", "curl", "wget")  # a quick test for _HEADER

# Secrets that follow a name.
_ENDINGS = (
    r"key|token|secret|pass(?:word|wd|phrase)?|pwd|auth|credentials?|webhook|sig(?:nature|(?==))"
)
_HINT = re.compile(_ENDINGS)  # a quick test for _SETTING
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
# `name="value"`, `environ["NAME"] = "value"` and `setdefault("NAME", "value")`, as in programs.
_QUOTED_SETTING = re.compile(
    rf"""(?<![\w.-])([\w.-]{{0,80}}(?:{_ENDINGS}){_SUFFIX})['"]?\]?\s*([=:,])\s*['"]([^'"\n]+)['"]""",
    re.I,
)


def is_secret(name: str, value: object) -> bool:
    """Return whether a setting's name and value show it to be a secret.

    `pad_token: 0`, `eos_token: </s>` and `obs_key: image` are not, despite their names.
    """
    name = name.lower()
    text = str(value).lower()
    if not (kind := _SECRET_NAME.search(name)):
        is_related = _RELATED_NAME.search(name) and not text.startswith(("/", "~", "./"))
        return bool(is_related and _RANDOM.search(text[:200]))
    if _NO_VALUE.fullmatch(text) or _VOCABULARY.search(name):
        return False
    if kind["vague"]:  # a name such as `key` counts only if its value looks random
        return bool(_RANDOM.search(text[:200]))
    if kind["token"] and (len(text) < 6 or text[0] in "<["):  # a word of a vocabulary
        return False
    if kind["login"] and text.startswith(("/", "~", "./", "{", "[")):  # a path, or more settings
        return False
    return bool(kind["password"]) or not _SMALL_NUMBER.fullmatch(text)


def holds_secret(name: str, content: bytes, is_program: bool) -> bool:
    """Return whether a file is named like a key, holds a token, or assigns a secret.

    In a program, only a literal value counts, since it may just pass a secret on.
    """
    text = content.decode(errors="replace")
    if _SECRET_FILE.search(name.lower()) or _TOKEN.search(text):
        return True
    assigned = _named_values(text, only_assigned=True)
    values = (re.split("[,)]", text[start:end], maxsplit=1)[0] for start, end in assigned)
    return any(not is_program or _LITERAL.fullmatch(value) for value in values)


def has_password(url: str) -> bool:
    return any(":" in login for login in _URL_LOGIN.findall(url))


def is_public(url: str) -> bool:
    """Return whether a URL holds no secret. A user's name alone is none."""
    return not (has_password(url) or _TOKEN.search(url) or any(_named_values(url)))


def without_logins(text: str) -> str:
    """Take the logins out of URLs, and hide the values that follow a secret's name.

    Tokens are left in: whoever publishes the text is to find them by `Secrets.in_files`, and stop.
    """
    return _hide_named_values(_URL_LOGIN.sub("", text))


def hide_obvious_secrets(text: str) -> str:
    """Hide every secret that its name or its shape gives away."""
    text = text.encode(errors="replace").decode()  # a path need not be UTF-8
    if "PRIVATE KEY" in text:
        text = _PRIVATE_KEY.sub(HIDDEN, text)
    text = _TOKEN.sub(HIDDEN, text)
    if "://" in text:
        text = _URL_LOGIN.sub(f"{HIDDEN}@", text)
    lower = text.lower()
    if any(word in lower for word in _HEADER_WORDS):
        text = _HEADER.sub(rf"\1\2\3{HIDDEN}", text)
    return _hide_named_values(text)


def hide_literal_secrets(code: str) -> str:
    """Hide the secrets that a program spells out, and leave those that it only passes on."""

    def hide_setting(found: re.Match[str]) -> str:
        name, between, value = found.groups()
        kind = _SECRET_NAME.search(name.lower())
        is_literal = _LITERAL.fullmatch(value) or (kind and kind["password"] and between != ",")
        before, _, quote = found[0].rpartition(value)
        return before + HIDDEN + quote if is_literal and is_secret(name, value) else found[0]

    def hide_login(found: re.Match[str]) -> str:
        is_literal = ":" in found[0] and not re.search(r"[{$]|%s", found[0].partition(":")[2])
        return f"{HIDDEN}@" if is_literal else found[0]

    def hide_header(found: re.Match[str]) -> str:
        start = found.expand(r"\1\2\3")
        return start + HIDDEN if re.search(r"\d", found[0].removeprefix(start)) else found[0]

    code = _QUOTED_SETTING.sub(hide_setting, code) if _HINT.search(code.lower()) else code
    return _HEADER.sub(hide_header, _URL_LOGIN.sub(hide_login, _TOKEN.sub(HIDDEN, code)))


def masked(setting: Any, names: tuple[str, ...] = ()) -> Any:
    """Return a copy with each value under a secret's name hidden. `names` are the keys above."""
    match setting:
        case dict():
            return {key: masked(item, (*names, str(key))) for key, item in setting.items()}
        case list():  # it may be the words of a command
            return [
                masked(item, (*names, flag) if _is_flag_value(item, flag) else names)
                for flag, item in pairwise(["", *setting])
            ]
    is_hidden = any(_is_secret_under(names[: end + 1], setting) for end in range(len(names)))
    return HIDDEN if is_hidden else setting


class Secrets:
    """The secrets known by value: in the environment, .netrc and `settings`, and any `others`."""

    def __init__(self, settings: Iterable[Any] = (), others: Iterable[str] = ()) -> None:
        values = [*others, *(value for name, value in os.environ.items() if is_secret(name, value))]
        with suppress(OSError, ValueError, netrc.NetrcParseError):  # `wandb login` writes there
            values += [login[2] for login in netrc.netrc(os.environ.get("NETRC")).hosts.values()]
        values += [value for setting in settings for value in _secrets_in(setting)]
        spellings = {s for value in values if len(value) >= SHORTEST for s in _spellings(value)}
        # Longest first, since one secret may be part of another.
        self.known = sorted(spellings, key=lambda value: (-len(value), value))

    def in_files(self) -> list[re.Pattern[bytes]]:
        """Return the patterns that mark a file, even a binary one, as holding a secret."""
        unique = (re.escape(value) for value in self.known if len(value) >= SHORTEST_UNIQUE)
        return [re.compile(os.fsencode(pattern)) for pattern in (*TOKEN_SHAPES, *unique)]

    def hide_known(self, text: str) -> str:
        """Hide the known values. A short one is hidden only as a whole word."""
        for value in (value for value in self.known if value in text):
            whole = rf"(?<![^\W_])(?<!\d\.){re.escape(value)}(?![^\W_])"
            text = re.sub(whole if len(value) < SHORTEST_UNIQUE else re.escape(value), HIDDEN, text)
        return text

    def hide(self, text: str) -> str:
        return hide_obvious_secrets(self.hide_known(text))


def cause(error: BaseException) -> str:
    """Return the error of a client, such as W&B's or MLflow's, in one line and without secrets."""
    text = " ".join(str(error).split()) or type(error).__name__
    # Servers may quote a W&B key, which has 40 hex digits.
    return re.sub(r"\b[0-9a-f]{40}\b", HIDDEN, Secrets().hide(text))[:400]


def _is_flag_value(word: object, before: object) -> bool:
    return bool(re.fullmatch(r"-[^=\s]+", str(before))) and not str(word).startswith("--")


def _is_secret_under(names: tuple[str, ...], value: object) -> bool:
    """Return whether the last name, or the last two as in `wandb.key`, make `value` a secret."""
    return any(is_secret(".".join(map(str, names[-count:])), value) for count in (1, 2))


def _hide_named_values(text: str) -> str:
    parts = []
    done = 0
    for start, end in _named_values(text):
        if start >= done:  # one value may hold another
            parts += [text[done:start], HIDDEN]
        done = max(done, end)
    return "".join([*parts, text[done:]])


def _named_values(text: str, only_assigned: bool = False) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each value that follows a secret's name."""
    if not _HINT.search(text.lower()):
        return
    for found in _SETTING.finditer(text):
        name, between, value = found.groups()
        # "the token expired" is a sentence, and "token 3f9a0c71d2e8" is not.
        is_prose = between == " " and not name.startswith("-") and not _LITERAL.match(value)
        if is_prose or (only_assigned and between.isspace()):
            continue
        quoted = value[0] in "'\""
        # In `m[use_token=1,lr=0.1]`, the value ends at the comma.
        own = value[1:-1] if quoted else re.split(r"(?<=.)[,&\])}]", value, maxsplit=1)[0]
        if is_secret(name, own) and value != f"{HIDDEN}]":  # as in `m[token=HIDDEN]`: done
            start, end = found.span(3)
            yield (start + 1, end - 1) if quoted else (start, end)


def _spellings(value: str) -> list[str]:
    """Return a value as it is, and as escaped for JSON, Python, a shell and a URL."""
    in_shell = value.replace("'", """'"'"'""")
    in_url = quote(os.fsencode(value), safe="")
    return [value, json.dumps(value)[1:-1], repr(value)[1:-1], in_shell, in_url]


def _secrets_in(setting: Any, names: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the secret values within a setting. `names` are the keys above it."""
    if isinstance(setting, dict):
        for key, item in setting.items():
            yield from _secrets_in(item, (*names, str(key)))
    elif isinstance(setting, list):  # it may be the words of a command
        for item in setting:
            yield from _secrets_in(item, names)
        yield from _secrets_in(shlex.join(map(str, setting)))
    else:
        text = str(setting)
        # Further below a secret's name, a value needs a digit: not `auth: {project: walker}`.
        if _is_secret_under(names, text) or (
            masked(text, names) != text and re.search(r"\d", text)
        ):
            yield text
        yield from (text[start:end] for start, end in _named_values(text))
        yield from (login.partition(":")[2][:-1] for login in _URL_LOGIN.findall(text))
