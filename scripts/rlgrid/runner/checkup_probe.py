"""The script that `rlgrid doctor` runs in a trainer's own Python, which may be old or lack rlgrid.

Its arguments are the number of GPUs, and the script or `-m MODULE`. Nothing of the trainer is run.
"""

import ast
import json
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path


def required_imports(words: "list[str]") -> "list[str]":
    """Return the modules that the script, or `-m MODULE`, cannot start without."""
    if words[0] == "-m":
        if words[1].startswith("rlgrid.trainers."):
            return [words[1], "stable_baselines3", "gymnasium", "torch"]
        return [words[1]]
    sys.path[0] = str(Path(words[0]).parent)
    names = []
    for line in ast.parse(Path(words[0]).read_bytes()).body:
        if isinstance(line, ast.Import):
            names += [alias.name for alias in line.names]
        elif isinstance(line, ast.ImportFrom) and line.module and not line.level:
            names.append(line.module)
        elif any(getattr(part, "attr", "") == "path" for part in ast.walk(line)):
            break  # it may add to sys.path
    return names


def usable_gpus(names: "list[str]") -> "tuple[str, int] | None":
    """Return the framework, and the number of devices on which it can compute."""
    if "jax" in names and find_spec("jax"):
        return "JAX", sum(device.platform != "cpu" for device in import_module("jax").devices())
    if not find_spec("torch"):
        return None
    torch = import_module("torch")
    kind = "xpu" if hasattr(torch, "xpu") and torch.xpu.is_available() else "cuda"
    devices = range(getattr(torch, kind).device_count())
    sums = (torch.ones(2, device=f"{kind}:{index}").sum().item() for index in devices)
    return f"torch {torch.__version__}", sum(total == 2 for total in sums)


if __name__ == "__main__":
    modules = required_imports(sys.argv[2:]) if sys.argv[2:] else []
    needed = [name.partition(".")[0] for name in modules]
    found = {
        "python": f"Python {sys.version.split()[0]} at {sys.executable}",
        "missing": sorted({name for name in needed if not find_spec(name)}),
    }
    print(json.dumps(found), flush=True)
    if int(sys.argv[1]):
        print(json.dumps({"gpus": usable_gpus(needed)}))
