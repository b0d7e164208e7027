"""The built-in trainer's `evaluate` and `video` commands."""

import argparse
import json
import os
import sys
from ctypes.util import find_library
from pathlib import Path

from .errors import SettingsError
from .names import find_study_modules
from .settings import read_run


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["evaluate", "video"])
    parser.add_argument("run_json", type=Path)
    parser.add_argument("model_dir", type=Path)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("episodes", type=int)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.episodes)
    find_study_modules()
    if options.job == "video":
        _go_headless()
    from . import envs, probes, usage, video  # only now: MuJoCo chooses its renderer on import

    try:
        run = read_run(options.run_json)
        with envs.make_env(run) as env:
            probes.refuse_learning_wrappers(run, env)
        if options.job == "video":
            video.record(run, options.model_dir, seeds, options.output)
        else:
            code = usage.source(run)
            evaluation = {
                **usage.play(code, options.model_dir, seeds),
                "usage": code,
                "library": "stable-baselines3",
                "packages": usage.packages(run),
            }
            options.output.write_text(json.dumps(evaluation))
    except SettingsError as error:
        print("sb3:", *str(error).split(), file=sys.stderr)
        return os.EX_CONFIG
    return 0


def _go_headless() -> None:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "osmesa" if find_library("OSMesa") else "egl")


if __name__ == "__main__":
    sys.exit(main())
