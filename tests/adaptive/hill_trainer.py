"""Learns best at lr = 0.01 and width = 3, with noise by seed. It logs every step."""

import argparse
import errno
import json
import math
import os
import random
import signal
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--root", type=Path)
parser.add_argument("--env")
parser.add_argument("--seed", type=int)
parser.add_argument("--steps", type=int)
parser.add_argument("--lr", type=float, default=1e-4)
parser.add_argument("--width", type=int, default=3)
parser.add_argument("--bonus", type=float, default=0)
parser.add_argument("--noise", type=float, default=0.02)
parser.add_argument("--pause", type=float, default=0, help="seconds per step")
parser.add_argument("--gate", type=int, help="wait at this step until the file `go` exists")
parser.add_argument("--fate", default="fine", help="or crash, diverge, refuse, starve or save")
options, _ = parser.parse_known_args()

events = Path(os.environ.get("TOY_EVENTS", options.root / "events.jsonl"))
checkpoint, told = Path("checkpoint"), []
step = int(checkpoint.read_text()) if checkpoint.exists() else 0
signal.signal(signal.SIGTERM, lambda *_: told.append(True))


def tell(event):
    with events.open("a") as file:
        run = "/".join(Path.cwd().parts[-4:-1])
        file.write(json.dumps({"run": run, "event": event, "step": step}) + "\n")


def save():
    Path("checkpoint.new").write_text(str(step))
    Path("checkpoint.new").replace(checkpoint)


tell("start")
if options.fate == "refuse":
    raise ValueError("these settings do not fit together")
if options.fate == "starve":
    raise MemoryError("no room for the buffer")
if options.fate == "save":  # the best, while the disk has room
    options.bonus = 1
    if (events.parent / "full").exists():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
height = 2 - abs(math.log10(options.lr) + 2) / 2 - abs(options.width - 3) / 10 + options.bonus
height += random.Random(f"{options.seed} {options.lr} {options.bonus}").gauss(0, options.noise)
scale = 1e6 if options.env == "Large" else 1
while step < options.steps:
    while step == options.gate and not (told or (events.parent / "go").exists()):
        time.sleep(0.02)
    if told:
        save()
        sys.exit(143)
    time.sleep(options.pause)
    step += 1
    if step == 2 and options.fate == "crash":
        raise RuntimeError("this config cannot work")
    value = math.nan if step >= 2 and options.fate == "diverge" else height * step / options.steps
    row = {"step": step, "return": scale * value}
    if step % 5 == 0:
        row["cost"] = scale * value
    with Path("metrics.jsonl").open("a") as metrics:
        metrics.write(json.dumps(row) + "\n")
    if step % 5 == 0:
        save()
tell("end")
