"""Reading the study's `baselines`: published scores and curves, matched to its envs."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice, pairwise
from pathlib import Path
from unicodedata import normalize

from rlgrid import UserError, suggest
from rlgrid.analysis.baselines.old_runs import OldCurve, OldRun, OldRuns, Settings
from rlgrid.analysis.baselines.score_files import ScoreFile, find_files, find_paths, open_sheet
from rlgrid.analysis.baselines.sheets import Row, Sheet, column_key
from rlgrid.metrics import Curve, MetricsError, has_turned_nan
from rlgrid.metrics.advice import what_was_logged
from rlgrid.runs.scale import RETURN
from rlgrid.runs.status import ADVICE
from rlgrid.study import Study
from rlgrid.study.planning.selection import matches
from rlgrid.study.sections.baselines import Baseline
from rlgrid.words import counted, listed

MIN_PROGRESS = 0.9  # the share of the steps that a published run must reach to be scored


@dataclass(frozen=True)
class PublishedRun:
    env: str
    model: str
    seed: str
    points: list[tuple[int, float]]  # empty for a table of final scores
    score: float | None  # None if the run ends too early to count; NaN if it diverged
    path: str
    kind: str  # of its points, as for a trainer's metrics
    extra: dict[str, OldCurve] = field(default_factory=dict)  # the extra metrics of an old run


@dataclass
class Published:
    runs: list[PublishedRun] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def of(self, metric: str) -> list[PublishedRun]:
        """Return the runs that have a metric, each with its score and points in that."""
        if metric == RETURN:
            return self.runs
        found = []
        for run in self.runs:
            if run.score is not None and (own := run.extra.get(metric)):
                score = own.score if math.isfinite(run.score) else math.nan  # if the run diverged
                found.append(replace(run, points=own.points, score=score))
        return found


@cache
def old_runs(root: Path) -> OldRuns:
    return OldRuns(root)


def read_baselines(study: Study, root: Path) -> Published:
    published = Published()
    owners: dict[tuple[str, str], int] = {}  # by env and model: the entry that gives it
    in_use = {run.env for run in study.runs}
    for index in range(len(study.file.baselines)):
        reader = _BaselineReader(study, index)
        for run in reader.read(root):
            if run.model in study.file.models:
                problem = f"{run.model!r} is also a model of the study. Set `name` or `rename`."
                raise reader.error(problem)
            if (owner := owners.setdefault((run.env, run.model), index)) != index:
                problem = f"baselines[{owner}] also gives {run.model} on {run.env}"
                raise reader.error(f"{problem}. Set `name` or `envs`.")
            if run.env in in_use:
                published.runs.append(run)
        published.notes += [note for note in reader.notes() if note not in published.notes]
    return published


def baseline_files(study: Study, root: Path) -> list[Path]:
    """Return the tables of scores that the study reads. `old_run_keys` stands for the rest."""
    tables = (entry for entry in study.file.baselines if not entry.metrics)
    return [root / path for entry in tables for path in find_paths(entry.path, root)]


def old_run_paths(study: Study, root: Path) -> Iterator[tuple[str, Settings]]:
    for entry in study.file.baselines:
        if settings := _log_settings(entry):
            for path in find_paths(entry.path.rstrip("/"), root, with_folders=True):
                yield path, settings


def _log_settings(entry: Baseline) -> Settings:
    """Return how an entry's old runs are read. Empty for a table of scores."""
    return entry.metrics.model_dump(by_alias=True) if entry.metrics else {}


def old_run_keys(study: Study, root: Path) -> list[str]:
    return [old_runs(root).key(*run) for run in old_run_paths(study, root)]


def match_env(name: str, envs: list[str]) -> str | None:
    """Return the one of `envs` that a published name means, or None.

    `bank_heist` is `ALE/BankHeist-v5`, but `Hopper-v2` is not `Hopper-v4`.
    """
    if name in envs:
        return name
    stem, version = _name_and_version(name)
    alike = [
        env
        for env, (other, other_version) in zip(envs, map(_name_and_version, envs), strict=True)
        if other == stem and (version == other_version or not version or not other_version)
    ]
    return alike[0] if len(alike) == 1 else None


def _name_and_version(env: str) -> tuple[str, str]:
    # DreamerV3 writes its namespaces as `atari_pong` and `dmc_walker_walk`.
    name = re.sub(r"^(.*/|(atari(100k)?|dmc|dmlab|procgen)_)", "", env.lower())
    stem, *version = re.split(r"[-_ ]v(\d+)$", name)
    return re.sub(r"[\W_]", "", stem), "".join(version)


def _canonical(value: object) -> str:
    """Return one spelling for equal cells, such as the seed 1 written as 1.0 or as 01."""
    whole = re.fullmatch(r"0*(\d+?)(?:[.,]0{1,2})?", str(value))
    text = whole[1] if whole else " ".join(str(value).split())
    return text.lower() if text.lower() in ("true", "false") else text


def _without_gaps(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """Drop the NaNs that some log while no episode ends, but keep those of a divergence."""
    numbers = [point for point in points if not math.isnan(point[1])]
    ending = [point for point in points if not numbers or point[0] > numbers[-1][0]]
    return numbers + ending if has_turned_nan(points) else numbers


@dataclass
class _SeedScores:
    path: str
    has_steps: bool
    values: dict[int, float] = field(default_factory=dict)  # by step
    logged: OldRun | None = None

    def ends_early(self, goal: int | None, others: list["_SeedScores"]) -> bool:
        """Return whether the run stops well short of `goal` or, without one, of the longest seed.

        A run of long episodes logs seldom. So it is early only if a further point was due by the
        end, going by the longest `pause` between its points.
        """
        steps = sorted(self.values)
        last = steps[-1]
        pause = max((b - a for a, b in pairwise(steps)), default=0)
        end = goal or max((other.length(other_end=last) for other in others), default=last)
        if not goal and last + pause == end and pause < last:
            # The longest seed has just one point more. Ignore that if half the seeds end by here.
            ended = sum(max(other.values) <= last for other in others)
            end = last if 2 * ended >= len(others) else end
        return last < MIN_PROGRESS * end and last + pause <= end

    def length(self, other_end: int) -> int:
        """Return the last step, but `other_end` if only one point lies at or past that step."""
        *earlier, last = sorted(self.values)
        return min(last, other_end) if earlier and earlier[-1] < other_end else last

    def points_until(self, goal: int | None) -> list[tuple[int, float]]:
        """Return the points up to `goal`, which is the baseline's `step`, or all if it has none.

        If none lies past step 0, the first episode was still under way. It is then included if it
        ended by twice the `goal`; otherwise there are no points.
        """
        points = sorted(self.values.items())
        if not goal:
            return points
        count = sum(step <= goal for step, _ in points)
        if count == len(points) or (count and points[count - 1][0] > 0):
            return points[:count]
        return points[: count + 1] if points[count][0] <= 2 * goal else []


class _BaselineReader:
    def __init__(self, study: Study, index: int) -> None:
        self.study, self.index = study, index
        self.entry = study.file.baselines[index]  # the one entry that this reads
        self.envs = [env for name in study.file.envs for env in study.suites.get(name, [name])]
        self.unmatched: dict[str, None] = {}  # names of envs, in order
        self.spellings: dict[str, str] = {}  # of models, by their normal form
        self.kind = (self.entry.metrics or self.entry).kind
        self.without_return: dict[str, str] = {}  # why, for each such folder
        self.remarks: dict[str, list[str]] = defaultdict(list)  # the folders that have each note
        self.tally = Counter[str]()  # of the rows and cells that `notes` reports
        self.short: list[str] = []  # the runs that end early
        self.late: list[str] = []  # the runs that have no point up to `step`
        self.cells: dict[tuple[str, str], dict[str, _SeedScores]] = defaultdict(dict)  # by seed
        self._match_env = cache(partial(match_env, envs=self.envs))

    def error(self, problem: str, *key: str) -> UserError:
        return self.study.source.error(["baselines", self.index, *key], problem)

    def read(self, root: Path) -> list[PublishedRun]:
        entry, selected, settings = self.entry, self._selected_envs(), _log_settings(self.entry)
        files = find_files(entry, root, lambda name: bool(self._env(name)))
        if not files:
            raise self.error(f"no file matches {entry.path}", "path")
        for file in files:
            if settings:
                self._collect_old_run(file, root, settings, selected)
            else:
                self._collect(file, open_sheet(root, file.path, entry), selected)
        if self.without_return and not self.cells:
            path, why = next(iter(self.without_return.items()))
            logged = what_was_logged(root / path, "baseline")
            raise self.error(f"in {path}, {why}" + (logged and ADVICE + logged), "metrics")
        runs = [
            self._published_run(env, model, seed)
            for (env, model), seeds in self.cells.items()
            for seed in sorted(seeds, key=lambda seed: (len(seed), seed))
        ]
        if len(self.late) < len(runs):
            return runs
        if runs or not self.unmatched:  # otherwise, the cause is that no env's name matched
            raise self.error(f"{entry.path} has no score that `where`, `envs` and `step` keep")
        hint = suggest(next(iter(self.unmatched)), self.envs)
        problem = f"no env of {entry.path} ({listed(self.unmatched)}) is in the study"
        raise self.error(f"{problem}; `rename` maps names. {hint}")

    def notes(self) -> list[str]:
        wording = {
            "repeated": ("repeated row", "counted once"),
            "conflicting": ("conflicting row", "averaged with the others of its seed and step"),
            "blank": ("cell", "without a score"),
        }
        notes = [
            f"{counted(self.tally[kind], noun)} {fate}"
            for kind, (noun, fate) in wording.items()
            if self.tally[kind]
        ]
        for runs, why in (self.short, "ending early"), (self.late, "having no score near `step`"):
            if runs:
                notes.append(f"{counted(len(runs), 'run')} left out for {why}: {listed(runs)}")
        if empty := self.without_return:
            notes.append(f"left out for having no return: {listed(empty)}")
        notes += (
            f"{listed(paths, 2)}: {note.rstrip('.')}"
            for note, paths in islice(self.remarks.items(), 3)
        )
        if others := [path for paths in islice(self.remarks.values(), 3, None) for path in paths]:
            notes.append(f"there are further notes on {listed(dict.fromkeys(others))}")
        if self.unmatched:
            notes.append(f"no env of the study matches {listed(self.unmatched, 20)}; see `rename`")
        return [f"{self.entry.path}: {note}." for note in notes]

    def _selected_envs(self) -> set[str]:
        selected: set[str] = set()
        for pattern in self.entry.envs:
            matching = [env for env in self.envs if matches([pattern], [env])]
            found = self.study.suites.get(pattern) or matching
            if not found:
                hint = suggest(pattern, [*self.study.suites, *self.envs])
                raise self.error(f"{pattern!r} matches no env of the study. {hint}", "envs")
            selected.update(found)
        return selected

    def _env(self, name: str) -> str | None:
        return self._match_env(self.entry.rename.get(name, name))

    def _published_run(self, env: str, model: str, seed: str) -> PublishedRun:
        seeds, goal = self.cells[env, model], self.entry.step
        curve, others = seeds[seed], list(seeds.values())
        name = curve.path if curve.logged else f"{env} {model}" + (seed and f" seed {seed}")
        score: float | None = None
        if points := _without_gaps(curve.points_until(goal)):
            score = Curve(points, points[-1][0]).score(self.kind)
            if curve.logged and curve.logged.returns and not goal:
                score = curve.logged.returns.score  # which weighs each of its episodes alike
            # A run that diverged and then stopped has an outcome, and must not drop out.
            if curve.has_steps and math.isfinite(score) and curve.ends_early(goal, others):
                self.short.append(name)
                score = None
        else:
            self.late.append(name)
        points = points if curve.has_steps else []
        extra = curve.logged.extra if curve.logged else {}
        extra = {metric: self._up_to_step(each) for metric, each in extra.items()}
        return PublishedRun(env, model, seed, points, score, curve.path, self.kind, extra)

    def _up_to_step(self, curve: OldCurve) -> OldCurve:
        if not self.entry.step:
            return curve
        points = [point for point in curve.points if point[0] <= self.entry.step]
        points = points or curve.points[:1]
        return OldCurve(Curve(points, points[-1][0]).score(self.kind), points)

    def _collect_old_run(
        self, file: ScoreFile, root: Path, settings: Settings, selected: set[str]
    ) -> None:
        """Add the run in a folder to `cells`, if it is on one of the `selected` envs."""
        fields, entry = file.guessed | file.named, self.entry
        if not (env := self._env(name := fields.get("env", file.path))):
            self.unmatched[name] = None
        if not env or env not in selected:
            return
        try:
            run = old_runs(root).read(file.path, settings)
        except MetricsError as error:
            raise self.error(f"in {file.path}, {error}", "metrics") from None
        if not run.returns:
            self.without_return[file.path] = run.notes[0]
            return
        model = entry.name or fields["model"]
        if "model" in file.named:
            model = entry.rename.get(fields["model"], fields["model"])
            model += f" ({entry.name})" if entry.name else ""
        seed = _canonical(fields.get("seed", ""))
        curve = self._curve_of(env, model, seed, file.path, has_steps=True)
        curve.values, curve.logged = dict(run.returns.points), run
        for note in run.notes:
            self.remarks[note].append(file.path)

    def _collect(self, file: ScoreFile, sheet: Sheet, selected: set[str]) -> None:
        """Add one file's scores on the `selected` envs to `cells`, and tally rows for `notes`."""
        entry, columns = self.entry, self.entry.columns
        where = {column_key(name): _canonical(value) for name, value in entry.where.items()}
        step_key = column_key(columns.step)
        seen: dict[tuple[str, str, str, int], tuple[int, Row, list[float]]] = {}
        for line, row in sheet.rows():
            if any(_canonical(row[key]) != value for key, value in where.items()):
                continue
            name = self._given("env", file, sheet, line, row) or file.guessed.get("env")
            if not name:
                hint = suggest(columns.env, filter(None, sheet.header))
                problem = f"no column {columns.env!r}, and no env of the study in the file's name"
                raise UserError(f"{file.path}: {problem}. Name the column under `columns`. {hint}")
            if (env := self._env(name)) is None:
                self.unmatched[name] = None
            if env is None or env not in selected:
                continue
            given = self._given("seed", file, sheet, line, row)
            seed = _canonical(given or file.guessed.get("seed", ""))
            step = 0
            if step_key in row:
                step = round(sheet.step(line, columns.step, row[step_key]) * entry.scale)
            for column in columns.score:
                value = sheet.number(line, column, row[column_key(column)])
                is_beyond = bool(entry.step and step > entry.step)
                if value is None:
                    self.tally["blank"] += not is_beyond
                    continue
                model = self._model(file, sheet, line, row, column)
                curve = self._curve_of(env, model, seed, file.path, has_steps=step_key in row)
                if is_beyond:  # kept only to show that the run did not end early
                    curve.values.setdefault(step, value)
                    continue
                first, other, values = seen.setdefault((env, model, seed, step), (line, row, []))
                if any(v == value or (math.isnan(v) and math.isnan(value)) for v in values):
                    self.tally["repeated"] += 1
                    continue
                if values and entry.conflicts == "refuse":
                    differing = ", ".join(key for key in row if key and row[key] != other.get(key))
                    raise sheet.error(
                        line,
                        f"{sheet.place(first)} gives another score for the same env, model, seed "
                        f"and step; the rows differ in: {differing}. Name such a column under "
                        "`columns` or `where`, or set `conflicts: mean`.",
                    )
                self.tally["conflicting"] += bool(values)
                values.append(value)
                curve.values[step] = sum(values) / len(values)

    def _curve_of(self, env: str, model: str, seed: str, path: str, has_steps: bool) -> _SeedScores:
        """Return this seed's curve, which may be new. Refuse a seed in two files."""
        curve = self.cells[env, model].setdefault(seed, _SeedScores(path, has_steps))
        if curve.path != path:
            raise self.error(
                f"{curve.path} and {path} give the same seed of {model} on {env}. "
                "Write {env}, {model} or {seed} for the part of the path that sets them apart, "
                "or move one of the two away.",
                "path",
            )
        return curve

    def _given(self, key: str, file: ScoreFile, sheet: Sheet, line: int, row: Row) -> str | None:
        """Return the env, model or seed (by `key`) from a placeholder, or else from a column."""
        column = column_key(getattr(self.entry.columns, key))
        if key in file.named or column not in row:
            return file.named.get(key)
        if not row[column]:
            raise sheet.error(line, f"{column}: the cell is empty. Fill it in on every row.")
        return " ".join(row[column].split())

    def _model(self, file: ScoreFile, sheet: Sheet, line: int, row: Row, column: str) -> str:
        entry = self.entry
        several = len(entry.columns.score) > 1
        name = column if several else self._given("model", file, sheet, line, row)
        if not name:
            return entry.name or file.guessed["model"]
        name = entry.rename.get(name, name)
        spelling = self.spellings.setdefault(normalize("NFKC", name).casefold().rstrip("."), name)
        if spelling != name:
            problem = f"{name!r} looks like the model {spelling!r}"
            raise sheet.error(line, f"{problem}. Use `rename` to join or part them.")
        return f"{name} ({entry.name})" if entry.name else name
