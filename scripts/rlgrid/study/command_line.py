"""Checks of `--configfile` and `--config`, whose mistakes Snakemake would show as a traceback.

Snakemake reads both before the Snakefile. So profiles/default, which is read earlier still, imports
this module by its name.
"""

import argparse
import sys
from pathlib import Path

from rlgrid import UserError
from rlgrid.study.reading.source import read_assignments, read_file


def check_command_line() -> None:
    """Exit with a plain message if the study file or an assignment cannot be read."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--configfile", "--configfiles", nargs="*", type=Path, default=[])
    parser.add_argument("--config", "-C", nargs="*", default=[])
    options = parser.parse_known_args()[0]
    try:
        read_assignments(options.config)
        if len(options.configfile) > 1:
            raise UserError("--configfile takes one study file. Targets go before the flag.")
        for path in options.configfile:
            source = read_file(path)
            if "__use_yte__" in source.values:  # Snakemake would run its loops, without any limit
                raise source.error(["__use_yte__"], "unknown key. A study file is no template.")
            path.read_text(encoding="utf-8")
    except UnicodeDecodeError:
        sys.exit(f"Error: {path}: --configfile takes only UTF-8. Save it as that.")
    except UserError as error:
        sys.exit(f"Error: {error}")
