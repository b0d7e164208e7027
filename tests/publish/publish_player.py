"""A trainer's `evaluate` and `video`. Its model is a JSON list: [choosing, fresh] returns."""

import json
import os
import sys
import time
from pathlib import Path

job, model_dir, episodes, output = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
with Path(os.environ["RLGRID_ROOT"], "played").open("a") as record:
    print(job, file=record)
model = json.loads((model_dir / "model.json").read_text())
(model_dir / "scratch.log").write_text("not for the public")

if model == "broken":
    sys.exit("the model does not load")
if model == "slow":
    time.sleep(600)
if job == "video":
    Path(output).write_bytes(b"\0\0\0\x18ftypisom")
elif isinstance(model, list):
    choosing, fresh = model
    returns = [choosing] * (episodes // 2) + [fresh - 1, fresh + 1] * (episodes // 4)
    Path(output).write_text(json.dumps({"returns": returns}))
else:
    Path(output).write_text(json.dumps(model))
