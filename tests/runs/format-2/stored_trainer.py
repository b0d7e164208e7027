"""It saves at step 5. One model then crashes once, and the other waits for the file `go`."""

import json
import sys
import time
from pathlib import Path

root, model, checkpoint = Path(sys.argv[1]), sys.argv[2], Path("checkpoint")
start = 5 if checkpoint.exists() else 0
with (root / "events.jsonl").open("a") as events:
    print(json.dumps({"event": "start", "run": f"/{model}", "step": start}), file=events)
for step in range(start + 1, 11):
    while model == "cut" and step == 8 and not (root / "go").exists():
        time.sleep(0.05)
    if model == "done" and step == 8 and not start:
        sys.exit("the toy broke")
    with Path("metrics.jsonl").open("a") as metrics:
        print(json.dumps({"step": step, "return": step, "cost": 20 - step}), file=metrics)
    if step == 5:
        checkpoint.write_text("5")
