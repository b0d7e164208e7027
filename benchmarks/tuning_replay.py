"""How good a config `tune` finds for its budget, beside RL Zoo's tuners, and how busy slots are.

Usage: python benchmarks/tuning_replay.py [--repeats N] [--table ppo_enduro.csv]
       python benchmarks/tuning_replay.py [--repeats N] --arlbench FOLDER [--half design]

The file is a table of HPO-RL-Bench. Without it, only synthetic tables are replayed. The folder
has ARLBench's tables. The search was designed on the first, third, and so on, by name; change it
only by what `--half design` shows.
"""

import argparse
import heapq
from collections.abc import Callable, Iterator
from functools import cache, partial
from operator import itemgetter
from pathlib import Path

import numpy as np
import optuna

from measuring import table as print_table
from rlgrid.adaptive.halving.search import search
from rlgrid.adaptive.method import CheckScore, SearchTask, TrialCheck, runs_spent
from rlgrid.adaptive.trials import recent_mean
from tuning_tables import Scattered, Table, delayed, noisier, published, synthetic

BUDGETS = [5, 10, 20, 40]
HALVES = {"design": 0, "held-back": 1}
HEADER = ["Budget", *map(str, BUDGETS), "Largest standard error"]
VARIANTS = 20  # of each random table, so that no figure hangs on where one hill lies
ZOO_CHECKS = 10
ZOO_PRUNERS = {
    "Zoo, median": lambda: optuna.pruners.MedianPruner(10, n_warmup_steps=ZOO_CHECKS // 3),
    "Zoo, halving": lambda: optuna.pruners.SuccessiveHalvingPruner(1, reduction_factor=4),
}


def tables(path: Path | None) -> Iterator[tuple[str, Callable[[int], Table]]]:
    if path:
        real = published(path)
        yield f"{path.stem}, lists", lambda _: real.as_lists()
        yield f"{path.stem}, ranges", lambda _: real
        yield f"{path.stem} with noise, lists", lambda number: noisier(real, number).as_lists()
        for percent in (20, 35):
            yield (
                f"{path.stem} after {percent}% of noise",
                partial(delayed, real.as_lists(), percent),
            )
    yield "late bloomers", partial(synthetic, lateness=1)
    yield "heavy noise", partial(synthetic, noise=0.4)
    yield "flat start, crashes", partial(synthetic, flat=0.15, crashes=0.3)
    yield "six params", partial(synthetic, shape=(6, 4, 4, 3, 3, 3), lateness=0.3, noise=0.2)


def table_seed(table: Table | Scattered, repeat: int, seed: int) -> int:
    """All trials share their seeds, as they do in a study."""
    return (repeat + seed) % table.curves.shape[-2]


def see(table: Table | Scattered, repeat: int, params: dict, check: TrialCheck) -> CheckScore:
    whole = table.curve(params, table_seed(table, repeat, check.seed))
    gap = 100 // len(whole)
    points = [(gap * n, value) for n, value in enumerate(whole[: -(-check.percent // gap)], 1)]
    if np.isnan(points).any():
        return CheckScore(None, check.percent)
    return CheckScore(recent_mean(points, check.percent), points[-1][0])


def ours(table: Table | Scattered, repeat: int, resumes: bool = True) -> list[float]:
    """The winner's quality at each budget. A random config stands for the model's own params."""
    seen, drawn, qualities = {}, {}, []
    own = table.any_config(np.random.default_rng(repeat))
    for budget in BUDGETS:
        task = SearchTask(table.space, budget, 1, resumes, own, sampler_seed=repeat)
        while not (state := search(task, seen, drawn)).done:
            drawn |= enumerate(state.params)
            for check in set(state.checks) - set(seen):
                seen[check] = see(table, repeat, drawn[check.trial], check)
        assert runs_spent(task, ((check, seen[check].percent) for check in state.checks)) <= budget
        qualities.append(table.quality(drawn[state.ranking[0]] if state.ranking else None))
    return qualities


def random_search(table: Table | Scattered, repeat: int) -> list[float]:
    """Whole runs on one seed, judged by their last score."""
    sampler = optuna.samplers.RandomSampler(seed=repeat)
    study, ended = optuna.create_study(sampler=sampler), []
    for _ in range(BUDGETS[-1]):
        trial = study.ask()
        params = {name: suggest(trial, name, axis) for name, axis in table.space.items()}
        score = table.curve(params, table_seed(table, repeat, 0))[-1]
        ended.append((np.nan_to_num(score, nan=-np.inf), params))
    return [table.quality(max(ended[:budget], key=itemgetter(0))[1]) for budget in BUDGETS]


def zoo(table: Table | Scattered, repeat: int, pruner: str) -> list[float]:
    """As rl_zoo3 sets Optuna up. At each budget, the best of the trials that have ended wins."""
    sampler = optuna.samplers.TPESampler(n_startup_trials=10, seed=repeat, multivariate=True)
    study = optuna.create_study(sampler=sampler, pruner=ZOO_PRUNERS[pruner](), direction="maximize")
    checks, ended = 0, []
    while checks < BUDGETS[-1] * ZOO_CHECKS:
        trial = study.ask()
        params = {name: suggest(trial, name, axis) for name, axis in table.space.items()}
        curve = table.curve(params, table_seed(table, repeat, 0))
        for index, score in enumerate(curve.reshape(ZOO_CHECKS, -1)[:, -1], 1):
            checks += 1
            if not np.isnan(score):
                trial.report(score, index)
            if np.isnan(score) or trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, score)
            ended.append((score, checks / ZOO_CHECKS, table.quality(params)))
    in_time = ([entry for entry in ended if entry[1] <= budget] for budget in BUDGETS)
    return [max(own, key=itemgetter(0), default=[0.0])[-1] for own in in_time]


def suggest(trial: optuna.Trial, name: str, axis: list | dict) -> float:
    if isinstance(axis, list):
        return trial.suggest_categorical(name, axis)
    ((kind, (low, high)),) = axis.items()
    return trial.suggest_float(name, low, high, log=kind == "log")


def duration(budget: int, envs: int, slots: int, repeat: int) -> tuple[float, float]:
    """How long a tuning takes, in typical runs, and the share of its slots' time that it uses.

    Runs differ in speed by a factor of 1.35 either way, and one in 50 is four times as slow.
    """
    table = synthetic(repeat)
    seen, drawn, reached, running = {}, {}, {}, []
    now = work = 0.0
    own = table.any_config(np.random.default_rng(repeat))
    task = SearchTask(table.space, budget, envs, True, own, sampler_seed=repeat)
    while True:
        state = search(task, seen, drawn)
        drawn = dict(enumerate(state.params))
        if state.done:
            return now, work / (now * slots)
        started = {check for _, check in running}
        waiting = [check for check in state.checks if check not in seen and check not in started]
        for check in waiting[: slots - len(running)]:
            random = np.random.default_rng([repeat, *check.run_key])
            slowness = random.lognormal(0, 0.3) * (4 if random.random() < 0.02 else 1)
            time = slowness * (check.percent - reached.get(check.run_key, 0)) / 100
            reached[check.run_key] = check.percent
            work += time
            heapq.heappush(running, (now + time, check))
        now, check = heapq.heappop(running)
        seen[check] = see(table, repeat + check.env, drawn[check.trial], check)


def report_slots(repeats: int = 5) -> None:
    rows = []
    for budget, envs in [(10, 1), (30, 1), (100, 1), (30, 4)]:
        rows.append([budget, envs])
        for slots in (4, 8, 32):
            time, busy = np.mean([duration(budget, envs, slots, r) for r in range(repeats)], axis=0)
            rows[-1].append(f"{busy:.0%}, {time:.1f}")
    header = ["Budget", "Envs", "4 slots", "8 slots", "32 slots"]
    print_table("Slots in use, and the time taken in full runs", header, rows)


TUNERS = {
    "rlgrid": ours,
    "rlgrid, no resuming": partial(ours, resumes=False),
    **{pruner: partial(zoo, pruner=pruner) for pruner in ZOO_PRUNERS},
    "Random search": random_search,
}


def report_arlbench(folder: Path, half: str, repeats: int) -> None:
    paths = sorted(folder.glob("*.csv*"))[HALVES[half] :: 2]
    stored = list(map(Scattered.read, paths))
    found = {  # tables × repeats × budgets
        tuner: np.array([[replay(table, n) for n in range(repeats)] for table in stored])
        for tuner, replay in TUNERS.items()
    }
    rows = [_row(tuner, own.mean(axis=0)) for tuner, own in found.items()]
    print_table(f"The winner's quality: ARLBench, {half} half", HEADER, rows)
    leads = found["rlgrid"] - found["Random search"]
    rows = [_row(path.name.partition(".")[0], own) for path, own in zip(paths, leads, strict=True)]
    print_table("rlgrid's lead over random search", HEADER, rows)


def _row(name: str, by_repeat: np.ndarray) -> list[str]:
    error = by_repeat.std(axis=0).max() / np.sqrt(len(by_repeat))
    return [name, *(f"{mean:.3f}" for mean in by_repeat.mean(axis=0)), f"{error:.3f}"]


def report_quality(name: str, make: Callable[[int], Table], repeats: int) -> None:
    make, rows = cache(make), []
    for tuner, replay in TUNERS.items():
        found = np.array([replay(make(repeat % VARIANTS), repeat) for repeat in range(repeats)])
        rows.append(_row(tuner, found))
    print_table(f"The winner's quality: {name}", HEADER, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=50)
    parser.add_argument("--table", type=Path)
    parser.add_argument("--arlbench", type=Path)
    parser.add_argument("--half", choices=HALVES, default="design")
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if options.arlbench:
        report_arlbench(options.arlbench, options.half, options.repeats)
        return
    for name, make in tables(options.table):
        report_quality(name, make, options.repeats)
    report_slots()


if __name__ == "__main__":
    main()
