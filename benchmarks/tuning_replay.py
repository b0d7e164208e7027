"""How good a config `tune` finds for its budget, beside RL Zoo's tuners, and how busy slots are.

Usage: python benchmarks/tuning_replay.py [--repeats N] [--table ppo_enduro.csv]

The file is a table of HPO-RL-Bench. Without it, only synthetic tables are replayed.
"""

import argparse
import heapq
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import optuna

from measuring import table as print_table
from rlgrid.adaptive.search import Look, Seen, score_of, search
from tuning_tables import SEEDS, Table, delayed, noisier, published, synthetic

BUDGETS = [3, 5, 8, 10, 15, 20, 30]
VARIANTS = 20  # of each random table, so that no figure hangs on where one hill lies
ZOO_LOOKS = 10
ZOO_PRUNERS = {
    "Zoo, median": lambda: optuna.pruners.MedianPruner(10, n_warmup_steps=ZOO_LOOKS // 3),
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


def table_seed(repeat: int, trial: int, seed: int) -> int:
    return int(np.random.default_rng([repeat, trial]).permutation(SEEDS)[seed % SEEDS])


def see(table: Table, repeat: int, params: dict, look: Look) -> Seen:
    curve = table.curve(params, table_seed(repeat, look.trial, look.seed))[: look.percent]
    if np.isnan(curve).any():
        return Seen(None, look.percent)
    return Seen(score_of(list(enumerate(curve.tolist(), 1)), 100, False), look.percent)


def ours(table: Table, repeat: int, resumes: bool = True) -> list[float]:
    """The winner's quality at each budget. A larger budget goes on from the one before."""
    seen, drawn, qualities = {}, {}, []
    for budget in BUDGETS:
        while True:
            state = search(table.space, budget, 1, resumes, seen, drawn, sampler_seed=repeat)
            drawn = dict(enumerate(state.params))
            if state.done:
                break
            for look in set(state.looks) - set(seen):
                seen[look] = see(table, repeat, drawn[look.trial], look)
        assert set(seen) == set(state.looks) and state.cost <= budget
        qualities.append(table.quality(drawn[state.ranking[0]] if state.ranking else None))
    return qualities


def zoo(table: Table, repeat: int, pruner: str) -> list[float]:
    """As rl_zoo3 sets Optuna up. At each budget, the best of the trials that have ended wins."""
    sampler = optuna.samplers.TPESampler(n_startup_trials=10, seed=repeat, multivariate=True)
    study = optuna.create_study(sampler=sampler, pruner=ZOO_PRUNERS[pruner](), direction="maximize")
    looks, ended = 0, []
    while looks < BUDGETS[-1] * ZOO_LOOKS:
        trial = study.ask()
        params = {name: suggest(trial, name, axis) for name, axis in table.space.items()}
        curve = table.curve(params, table_seed(repeat, trial.number, 0))
        for index, score in enumerate(curve.reshape(ZOO_LOOKS, -1)[:, -1], 1):
            looks += 1
            if not np.isnan(score):
                trial.report(score, index)
            if np.isnan(score) or trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, score)
            ended.append((score, looks / ZOO_LOOKS, table.quality(params)))
    return [max((e for e in ended if e[1] <= budget), default=[0.0])[-1] for budget in BUDGETS]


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
    while True:
        state = search(table.space, budget, envs, True, seen, drawn, sampler_seed=repeat)
        drawn = dict(enumerate(state.params))
        if state.done:
            return now, work / (now * slots)
        started = {look for _, look in running}
        waiting = [look for look in state.looks if look not in seen and look not in started]
        for look in waiting[: slots - len(running)]:
            random = np.random.default_rng([repeat, *look[:3]])
            slowness = random.lognormal(0, 0.3) * (4 if random.random() < 0.02 else 1)
            time = slowness * (look.percent - reached.get(look[:3], 0)) / 100
            reached[look[:3]] = look.percent
            work += time
            heapq.heappush(running, (now + time, look))
        now, look = heapq.heappop(running)
        seen[look] = see(table, repeat + look.env, drawn[look.trial], look)


def report_slots(repeats: int = 5) -> None:
    rows = []
    for budget, envs in [(10, 1), (30, 1), (100, 1), (30, 4)]:
        rows.append([budget, envs])
        for slots in (4, 8, 32):
            time, busy = np.mean([duration(budget, envs, slots, r) for r in range(repeats)], axis=0)
            rows[-1].append(f"{busy:.0%}, {time:.1f}")
    header = ["Budget", "Envs", "4 slots", "8 slots", "32 slots"]
    print_table("Slots in use, and the time taken in full runs", header, rows)


def report_quality(name: str, make: Callable[[int], Table], repeats: int) -> None:
    tuners = {"rlgrid": ours, "rlgrid, no resuming": partial(ours, resumes=False)}
    tuners |= {pruner: partial(zoo, pruner=pruner) for pruner in ZOO_PRUNERS}
    make, rows = cache(make), []
    for tuner, replay in tuners.items():
        found = np.array([replay(make(repeat % VARIANTS), repeat) for repeat in range(repeats)])
        error = found.std(axis=0).max() / np.sqrt(repeats)
        rows.append([tuner, *(f"{mean:.3f}" for mean in found.mean(axis=0)), f"{error:.3f}"])
    header = ["Budget", *map(str, BUDGETS), "Largest standard error"]
    print_table(f"The winner's quality: {name}", header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--table", type=Path)
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for name, make in tables(options.table):
        report_quality(name, make, options.repeats)
    report_slots()


if __name__ == "__main__":
    main()
