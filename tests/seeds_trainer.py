"""Trains several seeds in step, as a vmapped trainer does. Seed s logs 100 s + step."""

import argparse
import json
import os
import signal
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--root", type=Path)
parser.add_argument("--env")
parser.add_argument("--seeds", type=int, nargs="+")
parser.add_argument("--out", type=Path, nargs="+")
parser.add_argument("--steps", type=int)
parser.add_argument("--bonus", type=float, default=0)
parser.add_argument("--pause", type=float, default=0, help="seconds per step")
parser.add_argument("--hog", type=Path, help="takes 700 MB if this file exists")
parser.add_argument("--fits", type=int, default=0, help="but not with so few seeds")
parser.add_argument("--gate", type=int, help="waits after this step until the file `go` exists")
parser.add_argument("--crash", type=int, help="the step before which it crashes, if begun anew")
parser.add_argument("--blame", default="RuntimeError: broken")
for fate in ("nan", "silent", "short", "forgets"):
    parser.add_argument(f"--{fate}", type=int, help="the seed to which that happens")
args = parser.parse_args()
folders = dict(zip(args.seeds, args.out, strict=True))


def saved(seed):
    path = folders[seed] / "checkpoint"
    return int(path.read_text()) if path.exists() else 0


def say(event):
    row = {"event": event, "seeds": args.seeds, "step": start, "pid": os.getpid()}
    with (args.root / "events.jsonl").open("a") as events:
        events.write(json.dumps(row) + "\n")


stopped = []
signal.signal(signal.SIGTERM, lambda *_: stopped.append(True))
start = min(map(saved, args.seeds))  # a kill can come between two saves
say("start")
print("training", *args.seeds)
if args.hog and args.hog.exists() and len(args.seeds) > args.fits:
    held = b"x" * 700_000_000
    while not stopped:
        time.sleep(0.02)
    sys.exit(1)
for step in range(start + 1, args.steps + 1):
    time.sleep(args.pause)
    if step == args.crash and not start:
        sys.exit(args.blame)
    for seed, folder in folders.items():
        if seed == args.silent or (seed == args.short and step > 2):
            continue
        begins_again = seed == args.forgets and step == start + 1 > 1
        with (folder / "metrics.jsonl").open("a") as log:
            for n in range(1 if begins_again else step, step + 1):
                value = float("nan") if seed == args.nan and n > 1 else 100 * seed + n + args.bonus
                log.write(json.dumps({"step": n, "return": value - begins_again}) + "\n")
        (folder / "checkpoint.new").write_text(str(step))
        (folder / "checkpoint.new").replace(folder / "checkpoint")
    if step == args.gate:
        say("gate")
        while not (stopped or (args.root / "go").exists()):
            time.sleep(0.02)
    if stopped:
        sys.exit(1)
