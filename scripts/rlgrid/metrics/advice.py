"""For a run without a return: what it did log, and a `metrics` block that reads that.

Which name is the return is a guess, so it is only advice. The block has been tried on the logs.
"""

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

from rlgrid.metrics.formats import FORMATS
from rlgrid.metrics.formats.text import plain, printed_logs
from rlgrid.metrics.log import open_log
from rlgrid.metrics.reading import read_curve
from rlgrid.metrics.records import TAIL_BYTES
from rlgrid.words import listed

DEFAULTS = {
    "path": ".",
    "return": "return",
    "step": "step",
    "scale": 1,
    "kind": "train",
    "gaps": "check",
}
ONE_FILE_EACH = ("jsonl", "csv", "json", "npy")  # formats whose files may have nothing in common
MOST_FILES = 10
LARGEST_DOCUMENT = 2**21  # a larger one is likely data, and takes seconds to read
MOST_RECORDS = 2000
MOST_NAMES = 30
# In both, the likeliest come first.
RETURN_WORDS = ("return", "rew(ard|_|$)", "ep_?ret", "score", "results$", "^r$", r"(^|\.)mean$")
PROGRESS_BAR = "a progress bar"
STEP_WORDS = (
    *("(env|time|global|total).?(steps?|interacts)|frames", "step"),
    *("iter|epoch|update", "episodes?$", PROGRESS_BAR),
)
NAMED_FOR_RETURNS = re.compile("result|eval|ret|rew|score|log|curve", re.I)
NOT_A_MEAN = re.compile(r"(?<![a-z])(std|min|max|loss|var|len|length|norm)(?![a-z])|_T$|\.steps$")
LABELLED_NUMBER = re.compile(r"([A-Za-z][\w/-]*)([\s:=|\[(]+)([-+]?\.?\d[\d,]*\d|[-+]?\.?\d)")

Block = dict[str, Any]  # the keys of `metrics` that differ from their defaults


class Source(NamedTuple):
    where: str
    found: str  # its names
    blocks: list[Block]  # the likeliest first


def what_was_logged(work: Path, owner: str = "trainer") -> str:
    """Return lines on the run's logs and output, which end with a block to paste. May be empty."""
    sources = [*_logs(work), *_printed(work)]
    distinct = {source.found: source for source in reversed(sources)}
    lines = [f"  {source.where}: {source.found}" for source in reversed(distinct.values())]
    blocks = (block for source in sources for block in source.blocks)
    if block := next((block for block in blocks if _gives_curve(work, block)), None):
        advice = f"If this is the return, give the {owner}"
        if block.get("step") == "index":
            advice = "If this is the return, add the steps between two values as `scale`, and use"
        lines += [f"{advice}:", f"    metrics: {_as_yaml(block)}"]
    return "\n".join(lines)


def prints_returns(work: Path) -> bool:
    return any(_gives_curve(work, block) for source in _printed(work) for block in source.blocks)


def _logs(work: Path) -> Iterator[Source]:
    for format in (name for name in FORMATS if name != "text"):
        with suppress(Exception):  # such as a library that is missing
            for block in _places(work, format):
                if names := _names(work, block):
                    where = f"{format} in {block['path']}" if "path" in block else format
                    yield Source(where, listed(names, MOST_NAMES), _blocks(block, names))


def _places(work: Path, format: str) -> list[Block]:
    """Return a block for each of the format's logs, with a path that should fit other runs too."""
    files = open_log(work, _settings({"format": format, "path": "."})).files()
    if format not in ONE_FILE_EACH:
        return [{"format": format}] if files else []
    paths = [Path(name) for name, path in files.items() if _may_be_log(name, path)]
    globs = []
    for path in sorted(paths, key=lambda path: len(path.parts)):
        # Numbers may be a seed, a version or a date. A name with one likely has the env too.
        *folders, name = ("*" if re.search(r"\d", part) else part for part in path.parts)
        if name == "*":
            globs.append("/".join([*folders, f"*{path.suffix}"]))
        else:
            globs += [f"**/{name}" if folders else name, "/".join([*folders, name])]
    return [{"format": format, "path": glob} for glob in dict.fromkeys(globs)][:MOST_FILES]


def _may_be_log(name: str, path: Path) -> bool:
    if name.endswith(("monitor.csv", "evaluations.npz")):  # which have formats of their own
        return False
    if path.suffix == ".npy" and not NAMED_FOR_RETURNS.search(name):  # its values have no name
        return False
    return path.suffix in (".csv", ".jsonl") or path.stat().st_size <= LARGEST_DOCUMENT


def _names(work: Path, block: Block) -> list[str]:
    """Return the names in a log's first records."""
    names: set[str] = set()
    with suppress(Exception):  # most files of a format are no logs
        for records in open_log(work, _settings(block)).attempts():
            for _, values in islice(records, MOST_RECORDS):
                names.update(values)
    return sorted(names)


def _blocks(block: Block, names: list[str]) -> list[Block]:
    defaults = _settings(block)
    steps = _ranked(names, STEP_WORDS)
    if block["format"] in ("json", "npy"):
        steps.append("index")
    elif defaults["step"] in names:
        steps = [defaults["step"]]
    blocks = []
    for name in _ranked(names, RETURN_WORDS)[:3]:
        kind = "eval" if re.search("eval|test", name + block.get("path", "")) else defaults["kind"]
        for step in steps[:3] or [defaults["step"]]:
            chosen = {"return": name, "step": step, "kind": kind}
            differing = {key: value for key, value in chosen.items() if value != defaults[key]}
            blocks.append(block | differing | ({"step": step} if step == "index" else {}))
    return blocks


def _ranked(names: Iterable[str], words: Iterable[str]) -> list[str]:
    plausible = sorted((name for name in names if not NOT_A_MEAN.search(_as_words(name))), key=len)
    found = (name for word in words for name in plausible if re.search(word, name, re.I))
    return list(dict.fromkeys(found))


def _as_words(name: str) -> str:
    """Turn StdEpRet into std_ep_ret, but keep PyMARL's ending _T."""
    return re.sub(r"(?<![A-Z_])[A-Z](?=[a-z])", lambda capital: f"_{capital[0].lower()}", name)


def _printed(work: Path) -> Iterator[Source]:
    """Yield the output, if it labels a return. No line is quoted, since it may hold a secret."""
    latest: dict[str, tuple[int, int, str]] = {}  # by label: its line, column and pattern
    for number, line in enumerate(_last_lines(work)):
        for found in LABELLED_NUMBER.finditer(line):
            label, between, value = found.groups()
            between = r"\s*".join(map(re.escape, re.split(r"\s+", between)))
            digits = r"[-+\d,.]*\d" if "," in value else r"[-+.\w]+"
            latest[label] = number, found.start(), rf"\b{label}{between}(?P<NAME>{digits})"
        if bar := re.search(r"\d+/\d+ \[", line):
            latest[PROGRESS_BAR] = number, bar.start(), r"(?P<NAME>\d+)/\d+ \["
    returns, steps = _ranked(latest, RETURN_WORDS)[:3], _ranked(latest, STEP_WORDS)[:2]
    blocks = []
    for name, step in product(returns, steps):
        ordered = sorted([(*latest[name], "return"), (*latest[step], "step")])
        patterns = [pattern.replace("<NAME>", f"<{key}>") for _, _, pattern, key in ordered]
        is_one_line = latest[name][0] == latest[step][0]
        blocks.append(
            {"format": "text", "pattern": ".*?".join(patterns) if is_one_line else patterns}
        )
    if returns:
        yield Source("text in its output", ", ".join([*returns, *steps]), blocks)


def _last_lines(work: Path) -> Iterable[str]:
    lines: deque[str] = deque(maxlen=200)
    for path in printed_logs(work).values():
        with suppress(OSError), path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - TAIL_BYTES))
            lines.extend(plain(line[:1000]) for line in file.read().splitlines())
    return lines


def _settings(block: Block) -> Block:
    settings = DEFAULTS | FORMATS[block["format"]].defaults | block
    if isinstance(settings.get("pattern"), str):
        settings["pattern"] = [settings["pattern"]]
    return settings


def _gives_curve(work: Path, block: Block) -> bool:
    with suppress(Exception):
        return len(read_curve(work, _settings(block)).points()) > 1  # one may be a setting
    return False


def _as_yaml(value: Any) -> str:
    """Return a block on one line. In single quotes, a pattern's backslashes stay as they are."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_as_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    if re.fullmatch(r"[A-Za-z_][\w./-]*", value):
        return str(value)
    return "'{}'".format(value.replace("'", "''")) if "\\" in value else json.dumps(value)
