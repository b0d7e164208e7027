"""Other people's logs and tables, which are not ours to ship."""

import os
from pathlib import Path

import pytest

PUBLISHED_DATA = Path(os.environ.get("RLGRID_PUBLISHED_DATA", ""))
needs_published_data = pytest.mark.skipif(
    "RLGRID_PUBLISHED_DATA" not in os.environ, reason="RLGRID_PUBLISHED_DATA names no folder"
)
