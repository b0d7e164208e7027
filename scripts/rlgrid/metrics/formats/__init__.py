"""The log formats. To add one, write a module with a class `Reader`, and list it in FORMATS."""

from typing import NamedTuple


class LogFormat(NamedTuple):
    module: str  # imported on use: each job's runner must not load every format's library
    defaults: dict[str, str]  # for the keys of `metrics`, where they differ from those of jsonl


PRINTED = "../logs"  # the `path` that stands for the trainer's output

# By the value of `metrics.format`. The path "." searches all of work/.
FORMATS = {
    "jsonl": LogFormat("rlgrid.metrics.formats.jsonl", {}),
    "csv": LogFormat("rlgrid.metrics.formats.csv_table", {"path": "metrics.csv"}),
    "monitor": LogFormat("rlgrid.metrics.formats.sb3_monitor", {"path": ".", "return": "r"}),
    "evaluations": LogFormat(
        "rlgrid.metrics.formats.sb3_evaluations",
        {"path": ".", "return": "results", "step": "timesteps", "kind": "eval"},
    ),
    "tensorboard": LogFormat("rlgrid.metrics.formats.tensorboard_events", {"path": "."}),
    "mlflow": LogFormat("rlgrid.metrics.formats.mlflow_store", {"path": "."}),
    "wandb": LogFormat("rlgrid.metrics.formats.wandb_files", {"path": ".", "step": "_step"}),
    "json": LogFormat("rlgrid.metrics.formats.json_document", {"path": "metrics.json"}),
    "npy": LogFormat(
        "rlgrid.metrics.formats.numpy_arrays", {"path": "**/*.npy", "step": "index", "kind": "eval"}
    ),
    "text": LogFormat("rlgrid.metrics.formats.text", {"path": PRINTED}),
}
