"""From a study file and `--config` to a validated list of runs.

`loading.py` takes a study through these steps, and returns the `Study` of `study.py`:

1. `reading/` parses the YAML, and keeps the line of every key for error messages.
2. `sections/` validates it. Each section of the file is a pydantic model.
3. `planning/` makes the runs and the tunings.
4. `checks/` refuses what could not train or be evaluated. The driver calls some of these.
"""

from rlgrid.study.loading import DEFAULT_FILE, load_study
from rlgrid.study.study import Study

__all__ = ["DEFAULT_FILE", "Study", "load_study"]
