"""Python imports this at its start, because the runner has put our folder on PYTHONPATH.

It must parse in any Python, however old.
"""

import os
import sys

if "RLGRID_JOURNAL" in os.environ and hasattr(sys, "addaudithook"):
    from rlgrid_hook import observer

    observer.start(os.environ["RLGRID_JOURNAL"])

# Make way for a sitecustomize of the user's or the system's.
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if "sitecustomize" not in str(error):
        raise
finally:
    sys.modules.setdefault("sitecustomize", ours)
