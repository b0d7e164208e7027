"""`like`: a model that takes another's settings, and the winner of its tuning."""

from rlgrid import suggest
from rlgrid.study.model import StudyFile
from rlgrid.study.source import Source

NO_TUNING = "a model with `like` takes that model's winner, and has no tuning of its own"


def lineages(source: Source, file: StudyFile) -> dict[str, list[str]]:
    """For each model, those whose settings it takes, in order. The last is the model itself."""
    found = {}
    for name, model in file.models.items():
        if model.like and model.tune:
            raise source.error(["models", name, "tune"], NO_TUNING)
        found[name] = line = [name]
        while like := file.models[line[0]].like:
            key = ["models", line[0], "like"]
            if like not in file.models:
                raise source.error(key, f"unknown model {like!r}. {suggest(like, file.models)}")
            if like in line:
                raise source.error(key, f"a cycle: {' is like '.join([*reversed(line), like])}")
            line.insert(0, like)
    return found


def algo_of(file: StudyFile, lineage: list[str]) -> str:
    """What the trainer is told of the last of these models."""
    return next(filter(None, (file.models[name].algo for name in reversed(lineage))), lineage[0])
