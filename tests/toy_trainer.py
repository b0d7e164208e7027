"""A trainer without learning: quick, deterministic, and able to misbehave on request.

It appends what it does to events.jsonl in the study folder, or to the file in TOY_EVENTS.
"""

import argparse
import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--root", type=Path)
parser.add_argument("--env")
parser.add_argument("--seed", type=int)
parser.add_argument("--steps", type=int)
parser.add_argument("--gain", type=float, default=1)
parser.add_argument("--pause", type=float, default=0, help="seconds per step")
parser.add_argument("--save_every", type=int, default=5)
parser.add_argument("--gate", type=int, help="wait at this step until the file `go` exists")
parser.add_argument("--crash_at", type=int)
parser.add_argument("--crashes", type=int, default=99, help="how many attempts crash")
parser.add_argument("--quit_at", type=int, help="exit 0 at this step")
parser.add_argument("--on_term", choices=["save", "exit0", "ignore"], default="save")
parser.add_argument("--children", default=None, help="start processes that try to get away")
parser.add_argument("--hog", type=Path, help="take 700 MB if this file exists, as after SIGUSR2")
options, others = parser.parse_known_args()

events = Path(os.environ.get("TOY_EVENTS", options.root / "events.jsonl"))
run = "/".join(Path.cwd().parts[-4:-1])
checkpoint = Path("checkpoint")
step = int(checkpoint.read_text()) if checkpoint.exists() else 0
told_to_stop = []


def tell(event, **facts):
    with events.open("a") as file:
        row = {"run": run, "event": event, "pid": os.getpid(), "step": step, **facts}
        file.write(json.dumps(row) + "\n")


def save():
    Path("checkpoint.new").write_text(str(step))
    Path("checkpoint.new").replace(checkpoint)


def stop_if_told():
    if told_to_stop and options.on_term != "ignore":
        time.sleep(0.2)  # saving takes time, which the runner must grant
        save()
        tell("saved")
        sys.exit(0 if options.on_term == "exit0" else 143)


def hog(*_):
    held = b"x" * 700_000_000
    while held and not told_to_stop:
        time.sleep(0.02)
    sys.exit(143)


signal.signal(signal.SIGUSR2, hog)
signal.signal(signal.SIGTERM, lambda *_: told_to_stop.append(True))
witness = (events.parent / f".writer-{run.replace('/', '-')}").open("w")
try:
    fcntl.flock(witness, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    tell("second writer")

children = []
if options.children:
    stubborn = "trap '' TERM; while :; do sleep 1; done"
    children = [
        subprocess.Popen(["sh", "-c", stubborn], start_new_session=True).pid,
        subprocess.Popen(["/bin/sleep", "600"], env={}).pid,
    ]
    if sys.platform == "linux":  # a daemon: no variables, no parent, and a session of its own
        daemon = ["/bin/sh", "-c", "/bin/sleep 600 >/dev/null & echo $!"]
        children.append(int(subprocess.check_output(daemon, env={}, start_new_session=True)))
seen = ("CUDA_VISIBLE_DEVICES", "MUJOCO_EGL_DEVICE_ID", "OMP_NUM_THREADS", "SLURM_JOB_ID", "TOY")
attempt = len(list(Path("../logs").glob("attempt-*.log")))
tell("start", argv=sys.argv[1:], children=children, **{name: os.getenv(name) for name in seen})

if options.hog and options.hog.exists():
    hog()
while step < options.steps:
    while step == options.gate and not (events.parent / "go").exists():
        stop_if_told()
        time.sleep(0.02)
    stop_if_told()
    if step == options.crash_at and attempt <= options.crashes:
        raise RuntimeError(f"the toy broke on {options.env}")
    if step == options.quit_at:
        break
    time.sleep(options.pause)
    step += 1
    with Path("metrics.jsonl").open("a") as metrics:
        value = options.gain * step + options.seed
        metrics.write(json.dumps({"step": step, "return": value, "attempt": attempt}) + "\n")
    if step % options.save_every == 0:
        save()
tell("end")
