"""What `rlgrid doctor` runs in a trainer's own Python, which may be old and lack rlgrid.

Its arguments are the number of GPUs, and the script or `-m MODULE`. Nothing of the trainer is run.
"""

import ast
import json
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path


def imports(words: "list[str]") -> "list[str]":
    """Those that the trainer cannot start without."""
    if words[0] == "-m":
        is_built_in = words[1].startswith("rlgrid.trainers.")
        return [words[1], *["stable_baselines3", "gymnasium", "torch"] * is_built_in]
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


def gpus(names: "list[str]") -> "tuple[str, int] | None":
    """The framework, and the number of devices on which it can compute."""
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
    needed = [name.partition(".")[0] for name in imports(sys.argv[2:])] if sys.argv[2:] else []
    found = {
        "python": f"Python {sys.version.split()[0]} at {sys.executable}",
        "missing": sorted({name for name in needed if not find_spec(name)}),
    }
    print(json.dumps(found), flush=True)
    if int(sys.argv[1]):
        print(json.dumps({"gpus": gpus(needed)}))
