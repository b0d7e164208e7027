"""`extends`: merging a study file over the base file that it names."""

from functools import reduce
from pathlib import Path
from typing import Any

from rlgrid.study.reading.limits import Size
from rlgrid.study.reading.source import KeyTuple, Source, read_file
from rlgrid.study.sections.study_file import models_by_name


def read_chain(path: Path) -> Source:
    """Read a study file and its bases as one source. The limits hold for all of them together."""
    size = Size()
    chain = [read_file(path, size)]
    while (base := _base_of(chain)) is not None:
        chain.append(read_file(base, size))
    return reduce(_merge_sources, reversed(chain))


def _base_of(chain: list[Source]) -> Path | None:
    """Return the file that the chain's last one extends, or None."""
    last = chain[-1]
    if (name := last.values.get("extends")) is None:
        return None
    if not isinstance(name, str) or not name.strip() or "\0" in name:
        raise last.error(["extends"], f"expected the name of one file, not {name!r:.80}")
    try:
        found = (last.path.resolve().parent / Path(name).expanduser()).resolve()
        base = found.relative_to(Path.cwd()) if found.is_relative_to(Path.cwd()) else found
        exists = base.is_file()
    except (OSError, RuntimeError) as error:  # such as a loop of links
        raise last.error(["extends"], f"{error!s:.200}") from None
    if not exists:
        problem = f"there is no file {base}. The path starts in the folder of {last.path}."
        raise last.error(["extends"], problem)
    if any(base.samefile(source.path) for source in chain):
        files = " extends ".join(str(path) for path in [*(s.path for s in chain), base])
        raise last.error(["extends"], f"a cycle: {files}")
    return base


def _merge_sources(base: Source, own: Source) -> Source:
    """Merge a file over its base. Each key keeps the line of the file that gave its value."""
    replaced: set[KeyTuple] = {("name",)}  # if inherited, two studies would share a report
    ignored: set[KeyTuple] = set()  # keys with nothing after them, which keep the base's value

    def merged(below: dict[str, Any], above: dict[str, Any], key: KeyTuple) -> dict[str, Any]:
        values = dict(below)
        for name, value in above.items():
            inner = (*key, name)
            if isinstance(value, dict) and isinstance(below.get(name), dict):
                values[name] = merged(below[name], value, inner)
            elif value is None and name in below and inner in own.lines and own.lines[inner].blank:
                ignored.add(inner)
            else:
                values[name] = value
                replaced.add(inner)
        return values

    below = {key: value for key, value in base.values.items() if key != "name"}
    above = dict(own.values)
    if below.get("models") and above.get("models"):
        inherited = _models(base)
        above["models"] = _models(own)
        if not isinstance(own.values["models"], dict):
            # A list selects among the base's models, which keep their settings.
            inherited = {name: inherited.get(name, {}) for name in above["models"]}
        below["models"] = inherited
    values = merged(below, above, ())
    lines = {
        key: line
        for key, line in base.lines.items()
        if not any(key[: depth + 1] in replaced for depth in range(len(key)))
    }
    lines |= {key: line for key, line in own.lines.items() if key not in ignored}
    return Source([own.path, *base.paths], values, lines)


def _models(source: Source) -> dict[str, Any]:
    try:
        models = models_by_name(source.values["models"])
    except ValueError as error:
        raise source.error(["models"], str(error)) from None
    return {name: {} if settings is None else settings for name, settings in models.items()}
