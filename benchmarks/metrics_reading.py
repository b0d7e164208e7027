"""CPU time and memory of reading long metrics files: python benchmarks/metrics_reading.py

Each reading runs in a process of its own, and is checked against the known score. Times are also
given as multiples of a yardstick from the same call: `json.loads` on each line of the JSON Lines.
The second table compares reading ten metrics with reading the return alone, from the same file.
"""

import csv
import json
import multiprocessing
import sqlite3
import struct
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cache
from itertools import product
from pathlib import Path

from rlgrid.metrics import Follower, read_curve
from rlgrid.metrics.log import open_log
from rlgrid.metrics.records import Settings

SIZES = (100_000, 1_000_000)
TEN = ["return", *(f"metric{number}" for number in range(9))]


def rows(count: int) -> Iterator[tuple[int, float]]:
    return ((10 * number, number % 1000 / 4) for number in range(1, count + 1))


def write_jsonl(work: Path, count: int) -> None:
    with (work / "metrics.jsonl").open("w") as file:
        file.writelines(f'{{"step": {s}, "return": {r}, "loss": 0.5}}\n' for s, r in rows(count))


def write_csv(work: Path, count: int) -> None:
    with (work / "metrics.csv").open("w") as file:
        file.write("step,return,loss\n")
        file.writelines(f"{step},{value},0.5\n" for step, value in rows(count))


def write_monitor(work: Path, count: int) -> None:
    with (work / "0.monitor.csv").open("w") as file:
        file.write('#{"t_start": 0}\nr,l,t\n')
        file.writelines(f"{value},10,{step}\n" for step, value in rows(count))


def write_tensorboard(work: Path, count: int) -> None:
    write_events(work, ((step, {"return": value}) for step, value in rows(count)))


def write_events(work: Path, records: Iterable[tuple[int, dict[str, float]]]) -> None:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

    @cache
    def header(length: int) -> bytes:
        return struct.pack("<QI", length, masked_crc32c(struct.pack("<Q", length)))

    with (work / "events.out.tfevents.1").open("wb") as file:
        for step, values in records:
            event = Event(step=step)
            for tag, value in values.items():
                event.summary.value.add(tag=tag, simple_value=value)
            data = event.SerializeToString()
            file.write(header(len(data)) + data + b"none")  # the last checksum is not verified


def write_mlflow(work: Path, count: int) -> None:
    with closing(sqlite3.connect(work / "mlflow.db")) as database, database:
        database.execute("CREATE TABLE metrics (key, timestamp, step, value, is_nan)")
        database.executemany("INSERT INTO metrics VALUES ('return', 0, ?, ?, 0)", rows(count))


WRITERS = {
    "jsonl": write_jsonl,
    "csv": write_csv,
    "monitor": write_monitor,
    "tensorboard": write_tensorboard,
    "mlflow": write_mlflow,
}


def peak_megabytes() -> float:
    """Linux only: `getrusage` would count the peak of the parent too."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def measure(work: Path, settings: Settings, count: int) -> tuple[float, float, float, float]:
    """Seconds to score, the memory that it adds, and seconds for the first and a later poll."""
    open_log(work, settings)  # imports the format's library
    memory, clock = peak_megabytes(), [time.process_time()]
    score = read_curve(work, settings).mean_of_last_tenth()
    clock.append(time.process_time())
    memory = peak_megabytes() - memory
    assert abs(score - 124.875) < 1e-9, score
    follower = Follower(work, settings)
    for _ in range(2):
        assert follower.furthest_step() == 10 * count
        clock.append(time.process_time())
    return clock[1] - clock[0], memory, clock[2] - clock[1], clock[3] - clock[2]


def yardstick(work: Path) -> float:
    start = time.process_time()
    with (work / "metrics.jsonl").open("rb") as file:
        for line in file:
            json.loads(line)
    return time.process_time() - start


def write_ten(work: Path, name: str, count: int, dense: bool) -> None:
    """`count` records, each with all ten metrics or with one of them."""
    layouts = [TEN] if dense else [[metric] for metric in TEN]
    records = (
        (step, dict.fromkeys(metrics, value))
        for step, value in rows(count // len(layouts))
        for metrics in layouts
    )
    if name == "tensorboard":
        write_events(work, records)
        return
    with (work / f"metrics.{name}").open("w") as file:
        if name == "jsonl":
            file.writelines(json.dumps({"step": step, **values}) + "\n" for step, values in records)
        else:
            table = csv.DictWriter(file, ["step", *TEN])
            table.writeheader()
            table.writerows({"step": step, **values} for step, values in records)


def measure_ten(work: Path, settings: Settings, turns: int) -> tuple[float, float, float]:
    """The least seconds for one metric and for ten, taken in turns, and the memory added."""
    open_log(work, settings)
    memory, seconds = peak_megabytes(), []
    for also in [None, TEN[1:]] * turns:
        start = time.process_time()
        curve = read_curve(work, settings, also=also)
        seconds.append(time.process_time() - start)
        for metric in also or ():
            assert abs(curve.extra.metrics[metric].score - 124.875) < 1e-9
    return min(seconds[::2]), min(seconds[1::2]), peak_megabytes() - memory


def settings_of(name: str) -> Settings:
    from rlgrid.study.sections.metrics import Metrics

    return Metrics.model_validate({"format": name}).model_dump(by_alias=True)


def ten_metrics() -> None:
    print("| Format | Values in a record | Records | One metric | Ten | Ratio | Added memory |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for count, name, dense in product(SIZES, ("jsonl", "csv", "tensorboard"), (True, False)):
        with tempfile.TemporaryDirectory() as folder:
            write_ten(Path(folder), name, count, dense)
            arguments = Path(folder), settings_of(name), 3 if count == SIZES[0] else 1
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                one, ten, memory = pool.apply(measure_ten, arguments)
        print(
            f"| `{name}` | {10 if dense else 1} | {count:,} | {one:.2f} s | {ten:.2f} s | "
            f"{ten / one:.2f} | {memory:.0f} MB |",
            flush=True,
        )


def the_return() -> None:
    print("| Format | Rows | Scoring | × yardstick | Added memory | First poll | Later poll |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for count in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            work = Path(folder)
            for write in WRITERS.values():
                write(work, count)
            unit = yardstick(work)
            for name in WRITERS:
                settings = settings_of(name)
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    seconds, memory, first, later = pool.apply(measure, (work, settings, count))
                print(
                    f"| `{name}` | {count:,} | {seconds:.1f} s | {seconds / unit:.1f} | "
                    f"{memory:.0f} MB | {1000 * first:,.0f} ms | {1000 * later:.1f} ms |",
                    flush=True,
                )


if __name__ == "__main__":
    the_return()
    print()
    ten_metrics()
