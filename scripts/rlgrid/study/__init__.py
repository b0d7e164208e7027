"""From a study file and `--config` to a validated list of runs."""

from rlgrid.study.loading import DEFAULT_FILE, load_study
from rlgrid.study.resolved import ResolvedStudy
from rlgrid.study.study import Study

__all__ = ["DEFAULT_FILE", "ResolvedStudy", "Study", "load_study"]
