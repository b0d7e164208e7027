"""`rlgrid doctor`: become a call of `snakemake` that runs checkups; see `driver/doctor.py`."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from rlgrid import UserError
from rlgrid.runs import checkups
from rlgrid.study import load_study


def main(options: Namespace) -> None:
    load_study(options.configfile, options.config)  # to report a mistake in it first
    if not Path("Snakefile").exists():
        raise UserError("This folder has no Snakefile. `rlgrid init .` makes it a study folder.")
    arguments = ["rlgrid_doctor", "--configfile", options.configfile]
    if options.profile:
        folder = Path("profiles", options.profile)
        arguments += ["--profile", folder if folder.is_dir() else options.profile]
    if options.config:
        arguments += ["--config", *options.config]
    os.environ[checkups.TIMEOUT] = str(options.timeout)
    os.execv(sys.executable, [sys.executable, "-P", "-m", "snakemake", *arguments])
