"""The command with which a W&B run was started, and its script."""

import re
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote
from urllib.request import urlopen

from rlgrid import UserError
from rlgrid.adopt.listing import is_safe_relative_path
from rlgrid.credentials import Secrets, cause, masked
from rlgrid.files import replacing
from rlgrid.runs.command import placeholders


def script_of(metadata: dict[str, Any]) -> str | None:
    """Return the script's path in its repository, or its bare name, or None if there is none."""
    program = str(metadata.get("program") or "").replace("\\", "/")
    if program.startswith(("-m ", "<")):  # a module, or an interactive Python
        return None
    keys = ("codePath", "code_path", "codePathLocal", "code_path_local")
    paths = [str(metadata.get(key) or "").replace("\\", "/") for key in keys]
    script = next(filter(is_safe_relative_path, [*paths, PurePosixPath(program).name]), None)
    return script if script and not script.endswith(".ipynb") else None


def command_of(metadata: dict[str, Any], scripts: Path) -> list[str] | None:
    """Return the run's command as a template, or None. Its script lies below `scripts`."""
    program = str(metadata.get("program") or "")
    if script := script_of(metadata):
        start = ["{root}/" + as_literal(str(scripts / script))]
    elif program.startswith("-m "):
        start = ["-m", as_literal(program.removeprefix("-m "))]
    else:
        return None
    arguments = map(Secrets().hide, masked([str(word) for word in metadata.get("args") or []]))
    return ["python", *start, *map(as_literal, arguments)]


def as_literal(text: str) -> str:
    """Escape the braces of placeholders, so that a template is filled in as exactly this text."""
    return re.sub(r"\{[^{}]*\}", lambda m: f"{{{m[0]}}}" if placeholders(m[0]) else m[0], text)


def fetch_script(base_url: str, script: str, folder: Path) -> None:
    url = f"{base_url.rstrip('/')}/{quote(script)}"
    path = folder / script
    try:
        with urlopen(url, timeout=30) as answer:
            content = answer.read()
    except (OSError, ValueError) as error:
        raise UserError(Secrets().hide(f"--script-url: {url}: {cause(error)}")) from None
    if path.exists() and path.read_bytes() != content:
        raise UserError(f"--script-url: {path} exists and differs. Move it, or change --output.")
    with replacing(path) as draft:
        draft.write_bytes(content)
