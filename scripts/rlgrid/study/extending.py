"""`extends`: a study file laid over the one that it names."""

from pathlib import Path
from typing import Any

from rlgrid.study.limits import Size
from rlgrid.study.model import models_by_name
from rlgrid.study.source import Source, read_file

Keys = tuple[str | int, ...]


def read_chain(path: Path) -> Source:
    """The limits hold for all of its files together."""
    size = Size()
    chain = [read_file(path, size)]
    while (base := _base_of(chain)) is not None:
        chain.append(read_file(base, size))
    source = chain.pop()
    while chain:
        source = _laid_over(source, chain.pop())
    return source


def _base_of(chain: list[Source]) -> Path | None:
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


def _laid_over(base: Source, own: Source) -> Source:
    replaced: set[Keys] = {("name",)}  # or two studies would share a report and a lock
    ignored: set[Keys] = set()

    def merged(below: dict[str, Any], above: dict[str, Any], key: Keys) -> dict[str, Any]:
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
        inherited, above["models"] = _models(base), _models(own)
        # A list says which models there are. It would be a trap if they lost their settings.
        is_list = not isinstance(own.values["models"], dict)
        below["models"] = (
            {name: inherited.get(name, {}) for name in above["models"]} if is_list else inherited
        )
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
