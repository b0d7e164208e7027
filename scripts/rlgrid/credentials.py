"""Telling keys and passwords from ordinary settings."""

import os
import re

TOKEN_SHAPES = (
    r"hf_[A-Za-z0-9]{30,}",
    r"wandb_v1_\w{30,}",
    r"gh[opsu]_[A-Za-z0-9]{30,}",
    r"github_pat_\w{30,}",
    r"A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9+/])",
    r"-----BEGIN [A-Z ]*PRIVATE KEY",
)
_SECRET_NAME = re.compile(r"((api|wandb|access|secret|private)[-_.]?key|token|secret|password)$")
# Sequence models have tokens too.
_VOCABULARY = re.compile(
    r"(^|[^a-z])(pad|padding|[bes]os|eot|unk|sep|cls|class|mask|start|end|stop|special|blank|null"
    r"|action|state|obs|reward|return|goal|task|image|text|next|last|first|per)[-_.]?token$"
)
_NO_VALUE = re.compile(r"|true|false|none|null|\{[\w.]+\}|\$\{\w+\}")
_SMALL_NUMBER = re.compile(r"-?(\d{1,7}|\d+\.\d*|[\d.]+e[-+]?\d{1,3})")
_SECRET_FILE = re.compile(r"(secrets?|credentials?|password|[_/]key|^key|token)(\.\w+)?$|\.pem$")
_SECRET_SETTING = re.compile(
    r"""\b([\w.-]{0,40}(?:key|token|secret|password))["']?[ \t]*[:=][ \t]*["']?([^\s"',]*)""", re.I
)
_LITERAL = re.compile(r"(?=.*\d)[\w/+=-]{12,}")


def is_secret(name: str, value: object) -> bool:
    """`pad_token: 0` and `eos_token: </s>` are not, whatever their names end in."""
    name, text = name.lower(), str(value).lower()
    if not (kind := _SECRET_NAME.search(name)) or _NO_VALUE.fullmatch(text):
        return False
    if kind[0] == "password":
        return True
    if kind[0] == "token" and (_VOCABULARY.search(name) or len(text) < 6 or text[0] in "<["):
        return False
    return not _SMALL_NUMBER.fullmatch(text)


def holds_secret(name: str, content: bytes, is_program: bool) -> bool:
    """Whether a file is named like a key, or sets one. A program may also just pass one on."""
    text = content.decode(errors="replace")
    if _SECRET_FILE.search(name.lower()) or re.search("|".join(TOKEN_SHAPES), text):
        return True
    found = (
        _SECRET_SETTING.findall(text)
        if re.search("key|token|secret|password", text.lower())
        else []
    )
    return any(
        is_secret(key, value) and (not is_program or _LITERAL.fullmatch(value))
        for key, value in found
    )


def in_environment(shortest: int) -> list[str]:
    """The values of this process's secret variables."""
    long_enough = ((name, value) for name, value in os.environ.items() if len(value) >= shortest)
    return [value for name, value in long_enough if is_secret(name, value)]
