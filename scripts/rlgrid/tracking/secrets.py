"""Keeping keys out of what is printed and written."""

import re

from rlgrid import credentials

HIDDEN = "REDACTED"
_TOKEN = re.compile("|".join([*credentials.TOKEN_SHAPES, r"(?<=://)[^/\s:@]*:[^/\s]*(?=@)"]))


def without_secrets(text: str) -> str:
    for value in credentials.in_environment(shortest=8):
        text = text.replace(value, HIDDEN)
    return _TOKEN.sub(HIDDEN, text)


def cause(error: BaseException) -> str:
    """A client's error in one line. Servers may quote the key, which has 40 hex digits."""
    text = " ".join(str(error).split()) or type(error).__name__
    return re.sub(r"\b[0-9a-f]{40}\b", HIDDEN, without_secrets(text))[:400]
