"""The trainer of an adopted run that has finished: `python -m rlgrid.adopt.download FILE...`.

It fetches the history and the named files of the run that the WANDB_ variables name.
"""

import os
import sys
from pathlib import Path

from rlgrid import UserError
from rlgrid.credentials import cause
from rlgrid.metrics.formats.wandb_files import FETCHED
from rlgrid.tracking.wandb_client import open_api
from rlgrid.tracking.wandb_history import store_history


def download(names: list[str]) -> None:
    path = "/".join(os.environ[f"WANDB_{key}"] for key in ("ENTITY", "PROJECT", "RUN_ID"))
    run = open_api().run(path)
    files = {file.name: file for file in run.files(per_page=500)} if names else {}
    for name in names:
        if name not in files:
            raise UserError(f"{path} no longer has the file {name}")
        files[name].download(replace=True).close()
        print(f"Fetched {name}")
    if not store_history(run, Path(FETCHED)):
        raise UserError(f"the history of {path} is not complete: the run is {run.state}")


if __name__ == "__main__":
    try:
        download(sys.argv[1:])
    except Exception as error:
        sys.exit(f"Error: {cause(error)}")
