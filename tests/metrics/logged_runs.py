"""A work/ folder that a test writes metrics into, as a trainer would."""

import io
import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from rlgrid.metrics import Follower, end_resume, prepare_resume, read_curve
from rlgrid.study.sections.metrics import Metrics


class Logged:
    def __init__(self, work, name=None, **settings):
        """`name` is the metric to score."""
        self.work, self.resumes, self.saved = work, [{}], [None]
        self._live = None
        given = settings | ({"return": name} if name else {})
        self.settings = Metrics.model_validate(given).model_dump(by_alias=True)

    def append(self, text, file=None):
        path = self.work / (file or self.settings["path"])
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as output:
            output.write(text if isinstance(text, bytes) else text.encode())
        return self

    def log(self, rows, folder="."):
        """Add (step, return) rows, in whatever format the run has."""
        path = self.work / folder / FILES[self.settings["format"]]
        path.parent.mkdir(parents=True, exist_ok=True)
        match self.settings["format"]:
            case "tensorboard":
                self.append(events(*((0, step, "return", value) for step, value in rows)), path)
            case "mlflow":
                with closing(sqlite3.connect(path)) as store, store:
                    store.execute(
                        "CREATE TABLE IF NOT EXISTS metrics (timestamp, step, key, value, is_nan)"
                    )
                    store.executemany(
                        "INSERT INTO metrics VALUES (0, ?, 'return', ifnull(?2, 0), ?2 IS NULL)",
                        rows,
                    )
            case "evaluations":  # as EvalCallback, which knows only its own attempt's
                np.savez(path, timesteps=[s for s, _ in rows], results=[[v] for _, v in rows])
            case text_format:
                header, write = TEXT_FORMATS[text_format]
                self.append(("" if path.exists() else header) + write(rows), path)
        return self

    def empty(self):
        shutil.rmtree(self.work)
        return self

    def rewrite(self, text):
        (self.work / self.settings["path"]).unlink()
        return self.append(text)

    def resume(self, saved=True):
        """`saved`: whether the trainer has left anything but logs."""
        end_resume(self.work, self.settings, self.resumes[-1])
        self.saved.append(saved)
        self._live = None
        before = self.contents()
        self.resumes.append(json.loads(json.dumps(prepare_resume(self.work, self.settings))))
        assert self.contents() == before
        return self

    def contents(self):
        return {path: path.read_bytes() for path in self.work.rglob("*") if path.is_file()}

    def curve(self, budget=None):
        """Read as an extra metric, the return must come out the same."""
        curve = read_curve(self.work, self.settings, self.resumes, self.saved, budget)
        again = self.extra(self.settings["return"], budget=budget)
        np.testing.assert_allclose(np.transpose([again.steps, again.values]), curve.points())
        return curve

    def extra(self, name, budget=None):
        arguments = self.work, self.settings, self.resumes, self.saved, budget
        return read_curve(*arguments, also=[name]).extra.metrics[name]

    def points(self, budget=None):
        return self.curve(budget).points()

    def step(self):
        """As the runner does, it keeps one follower for each attempt."""
        self._live = self._live or self.follower()
        return self._live.furthest_step()

    def follower(self):
        return Follower(self.work, self.settings, self.resumes)


def rising(first, last, by=10, plus=0):
    return [(step, step + plus) for step in range(first, last + 1, by)]


def events(*scalars):
    """Each is a time, a step, a tag and a value."""
    data = io.BytesIO()
    RecordWriter(data).write(Event(file_version="brain.Event:2").SerializeToString())
    for time, step, tag, value in scalars:
        event = Event(wall_time=time, step=step)
        if isinstance(value, int | float):
            event.summary.value.add(tag=tag, simple_value=value)
        else:
            event.summary.value.add(tag=tag, tensor=make_tensor_proto(value))
        RecordWriter(data).write(event.SerializeToString())
    return data.getvalue()


def as_jsonl(rows):
    return "".join(json.dumps({"step": step, "return": value}) + "\n" for step, value in rows)


def as_csv(rows):
    return "".join(f"{step},{value}\n" for step, value in rows)


FILES = {
    "jsonl": "metrics.jsonl",
    "csv": "metrics.csv",
    "tensorboard": "events.out.tfevents.1",
    "mlflow": "mlflow.db",
    "evaluations": "evaluations.npz",
}
# For each text format: what a file starts with, and how it writes rows.
TEXT_FORMATS = {"jsonl": ("", as_jsonl), "csv": ("step,return\n", as_csv)}
