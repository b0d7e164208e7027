"""Finding the files of a baseline's `path`, and what their names say about their scores."""

import glob
import gzip
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePath

from rlgrid import UserError
from rlgrid.analysis.baselines.sheets import CsvSheet, JsonSheet, Sheet
from rlgrid.study.sections.baselines import Baseline

MAX_BYTES = 256 * 2**20

_FIELD = re.compile(r"\{(env|model|seed)\}")
# A seed as in `seed3` or `run_3`, or a number that ends a name: alone, or after the env (\0).
_SEED = re.compile(
    r"(?i)(?<![a-z])(?:seed|run|trial|s)[-_= ]?(\d+)(?![^\W_])|(?:^|/|\0[-_. ]+)(\d+)(?=/|$)"
)


@dataclass(frozen=True)
class ScoreFile:
    path: str  # relative to the study folder, or absolute
    named: dict[str, str]  # env, model and seed, as far as placeholders give them
    guessed: dict[str, str]  # the same from the words of the path, for columns that it lacks


def find_paths(pattern: str, root: Path, with_folders: bool = False) -> list[str]:
    """Return the files that match, or the pattern itself if it exists or has no wildcards."""
    if (root / pattern).exists() or not glob.has_magic(wild := _FIELD.sub("*", pattern)):
        return [pattern]
    found = glob.glob(wild, root_dir=root, recursive=True)  # noqa: PTH207 (it may be absolute)
    return sorted({path for path in found if with_folders or (root / path).is_file()})


def find_files(entry: Baseline, root: Path, is_env: Callable[[str], bool]) -> list[ScoreFile]:
    """Return the files of `find_paths`, each with the env, model and seed that its path gives."""
    pattern = entry.path.rstrip("/")
    paths = find_paths(pattern, root, with_folders=bool(entry.metrics))
    if paths == [pattern]:
        env = next(filter(is_env, _phrases(_without_suffix(pattern))), None)
        guessed = {"model": PurePath(_without_suffix(pattern)).name} | ({"env": env} if env else {})
        return [ScoreFile(pattern, {}, guessed)]
    # A * that matches exactly an env in one file is {env} in all, so `Ant-hard` is not `Ant`.
    stars = [] if "{env}" in pattern else list(re.finditer(r"(?<!\*)\*(?!\*)", pattern))
    templates = (f"{pattern[: star.start()]}{{env}}{pattern[star.end() :]}" for star in stars)
    fitting = (t for t in templates if any(is_env(_fields(t, p, is_env)["env"]) for p in paths))
    template = next(fitting, pattern)
    files = []
    for path in paths:
        fields = _fields(template, path, is_env)
        named = {key: value for key, value in fields.items() if f"{{{key}}}" in pattern}
        guessed = _guess_fields(pattern, path, fields.get("env"), is_env)
        files.append(ScoreFile(path, named, guessed))
    return files


def open_sheet(root: Path, path: str, entry: Baseline) -> Sheet:
    name = path.lower()
    try:
        with (gzip.open if name.endswith(".gz") else open)(root / path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UserError(f"{path}: its text passes the limit of {MAX_BYTES >> 20} MB")
        text = content.decode("utf-8-sig")
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"{path}: cannot read it: {cause}") from None
    except UnicodeDecodeError:
        raise UserError(f"{path}: it is not UTF-8 text. Save it as CSV UTF-8.") from None
    if name.removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson")):
        return JsonSheet(path, text, entry.columns, list(entry.where))
    return CsvSheet(path, text, entry.columns, list(entry.where), entry.decimal)


def _fields(template: str, path: str, is_env: Callable[[str], bool]) -> dict[str, str]:
    """Return what each placeholder of the template stands for in the path.

    `{model}-{env}` could split `td3-bc-Ant-v4` in three ways, so known envs are tried first.
    """
    envs = [re.escape(phrase) for phrase in _phrases(path) if is_env(phrase)]
    for env in [*envs, "[^/]*"]:
        for seed in (r"\d+", "[^/]*?"):
            regex = _regex(template, {"env": env, "model": "[^/]*", "seed": seed})
            if found := re.fullmatch(regex, path):
                return found.groupdict()
    raise UserError(f"{path} does not fit {template}")


def _regex(template: str, fields: dict[str, str]) -> str:
    """Translate a glob with placeholders into a regex. `fields` has that of each placeholder."""
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]", "/": "/+"}
    regex = ""
    template = re.sub("/+", "/", template)
    for part in re.findall(r"\{(?:env|model|seed)\}|\*\*/?|\[[^\]]+\]|.", template):
        if field := _FIELD.fullmatch(part):
            name = field[1]
            regex += f"(?P={name})" if f"(?P<{name}>" in regex else f"(?P<{name}>{fields[name]})"
        else:
            regex += wildcards.get(part) or ("[^/]" if len(part) > 1 else re.escape(part))
    return regex


def _guess_fields(
    pattern: str, path: str, env: str | None, is_env: Callable[[str], bool]
) -> dict[str, str]:
    """Guess a path's env, its seed (as in `seed3` or `Ant_3`) and, from the rest, its model."""
    fixed = re.split(r"[*?\[{]", pattern)[0].rpartition("/")[0]
    rest = _without_suffix(path).removeprefix(fixed).lstrip("/")
    env = env or next(filter(is_env, _phrases(rest)), None)
    env = env or next(filter(is_env, _phrases(fixed)), None)
    guessed = {"env": env or rest}
    if env:  # \0 marks the place of each part that has been recognised
        rest = re.sub(rf"(?<![^\W_]){re.escape(env)}(?![^\W_])", "\0", rest)
    if seed := _SEED.search(rest):
        guessed["seed"], rest = seed[1] or seed[2], rest.replace(seed[0], "\0", 1)
    words = filter(None, (part.strip("-_. ") for part in re.split("[/\0]", rest)))
    return guessed | {"model": "-".join(words) or PurePath(fixed).name or "baseline"}


def _phrases(path: str) -> list[str]:
    """Return each sequence of whole words in a file's or folder's name, longest first."""
    phrases = []
    for name in path.split("/"):
        words = list(re.finditer(r"[^\W_]+(?:[-_ ]v\d+(?![^\W_]))?", name))  # with its version
        phrases += [name[a.start() : b.end()] for i, a in enumerate(words) for b in words[i:]]
    return sorted(phrases, key=len, reverse=True)


def _without_suffix(path: str) -> str:
    return re.sub(r"(?i)(\.[^./]+)?(\.gz)?$", "", path, count=1)
