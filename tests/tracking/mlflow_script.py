"""A script that logs to MLflow by itself. It fails once if asked to."""

import json
import os
import sys
from pathlib import Path

import mlflow

role = os.environ["RLGRID_ROLE"]
with mlflow.start_run():
    mlflow.log_param("seed", "its own")
    mlflow.log_metric(f"{role}/return", 7, step=10)
    if "--crash" in sys.argv and not Path("crashed").exists():
        Path("crashed").touch()
        sys.exit(1)
if role != "actor":
    Path("metrics.jsonl").write_text(json.dumps({"step": 10, "return": 7}) + "\n")
