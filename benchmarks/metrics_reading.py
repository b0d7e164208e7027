"""CPU time and memory of reading long metrics files: python benchmarks/metrics_reading.py

Each reading runs in a process of its own, and is checked against the known score. Times are also
given as multiples of a yardstick from the same call: `json.loads` on each line of the JSON Lines.
"""

import json
import multiprocessing
import sqlite3
import struct
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from pathlib import Path

from rlgrid.metrics import latest_step, read_curve
from rlgrid.metrics.log import Settings, open_log

SIZES = (100_000, 1_000_000)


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
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

    @cache
    def header(length: int) -> bytes:
        return struct.pack("<QI", length, masked_crc32c(struct.pack("<Q", length)))

    event = Event()
    scalar = event.summary.value.add(tag="return")
    with (work / "events.out.tfevents.1").open("wb") as file:
        for event.step, scalar.simple_value in rows(count):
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
    for _ in range(2):
        assert latest_step(work, settings) == 10 * count
        clock.append(time.process_time())
    return clock[1] - clock[0], memory, clock[2] - clock[1], clock[3] - clock[2]


def yardstick(work: Path) -> float:
    start = time.process_time()
    with (work / "metrics.jsonl").open("rb") as file:
        for line in file:
            json.loads(line)
    return time.process_time() - start


def main() -> None:
    from rlgrid.study.metrics import Metrics

    print("| Format | Rows | Scoring | × yardstick | Added memory | First poll | Later poll |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for count in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            work = Path(folder)
            for write in WRITERS.values():
                write(work, count)
            unit = yardstick(work)
            for name in WRITERS:
                settings = Metrics.model_validate({"format": name}).model_dump(by_alias=True)
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    seconds, memory, first, later = pool.apply(measure, (work, settings, count))
                print(
                    f"| `{name}` | {count:,} | {seconds:.1f} s | {seconds / unit:.1f} | "
                    f"{memory:.0f} MB | {1000 * first:,.0f} ms | {1000 * later:.1f} ms |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
