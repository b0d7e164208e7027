"""The built-in trainer's `evaluate` and `video` commands."""

import argparse
import json
import os
import sys
from ctypes.util import find_library
from pathlib import Path

from ..errors import SettingsError, report
from ..names import make_study_importable
from ..settings import read_settings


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
    make_study_importable()
    if options.job == "video":  # without a display
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        if sys.platform == "linux" and not os.environ.get("DISPLAY"):
            os.environ.setdefault("MUJOCO_GL", "osmesa" if find_library("OSMesa") else "egl")
    # Imported only now, since MuJoCo chooses its renderer on import.
    from ..envs import building, probes
    from . import card_code, video

    try:
        run = read_settings(options.run_json)
        with building.make_env(run) as env:
            probes.refuse_learning_wrappers(run, env)
        if options.job == "video":
            video.record(run, options.model_dir, seeds, options.output)
        else:
            code = card_code.generate(run)
            evaluation = {
                **card_code.play(code, options.model_dir, seeds),
                "usage": code,
                "library": "stable-baselines3",
                "packages": card_code.packages(run),
            }
            options.output.write_text(json.dumps(evaluation))
    except SettingsError as error:
        return report(error)
    return 0


if __name__ == "__main__":
    sys.exit(main())
