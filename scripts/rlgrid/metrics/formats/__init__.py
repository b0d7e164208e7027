"""The log formats. To add one, write a module with a class `Reader`, and list it in FORMATS."""

from typing import NamedTuple


class LogFormat(NamedTuple):
    module: str  # imported on use: each job's runner must not load every format's library
    defaults: dict[str, str]  # for the keys of `metrics`, where they differ from those of jsonl


# By the value of `metrics.format`. The path "." searches all of work/.
FORMATS = {
    "jsonl": LogFormat("rlgrid.metrics.jsonl", {}),
    "csv": LogFormat("rlgrid.metrics.csv_table", {"path": "metrics.csv"}),
    "monitor": LogFormat("rlgrid.metrics.sb3_monitor", {"path": ".", "return": "r"}),
    "evaluations": LogFormat(
        "rlgrid.metrics.sb3_evaluations",
        {"path": ".", "return": "results", "step": "timesteps", "kind": "eval"},
    ),
    "tensorboard": LogFormat("rlgrid.metrics.tensorboard_events", {"path": "."}),
    "mlflow": LogFormat("rlgrid.metrics.mlflow_store", {"path": "."}),
    "wandb": LogFormat("rlgrid.metrics.wandb_files", {"path": ".", "step": "_step"}),
}
