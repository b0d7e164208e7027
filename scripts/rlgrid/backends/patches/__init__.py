"""Every place where we overrule Snakemake or its plugins, or touch their private names.

A patch whose target is gone would silently do nothing. So each goes through `patch`, `overrides` or
`change`, which fail instead, and pyproject.toml holds the packages to their tested series.
"""

import snakemake.api  # noqa: F401 - first, or snakemake.workflow runs into an import cycle
