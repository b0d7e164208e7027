"""Recording a video of a model's episodes, without a display."""

import math
from collections.abc import Iterable
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import numpy as np

from ..errors import SettingsError, as_settings_error
from ..settings import RunSettings
from . import card_code

MIN_SECONDS, MAX_SECONDS = 5, 30
MIN_WIDTH = 320  # pixels
MAX_FPS = 30  # frames a second; MuJoCo steps at up to 125, and renders slowly without a GPU


class VideoFull(Exception):
    """The video has reached MAX_SECONDS."""


class Camera:
    """Films the env itself, beneath all wrappers, as it is reset and stepped."""

    def __init__(self, output: Path) -> None:
        self._output = output
        self._writer: Any = None
        self.seconds = 0.0

    def watch(self, env: Any) -> None:
        """Patch the env's `step` and `reset` to film it, skipping frames to stay within MAX_FPS."""
        step, reset = env.step, env.reset
        rate = env.metadata.get("render_fps") or MAX_FPS
        stride = math.ceil(rate / MAX_FPS)
        fps = rate / stride
        steps = count(1)

        def filmed_step(action: Any) -> Any:
            outcome = step(action)
            if next(steps) % stride == 0:
                self._add(env.render(), fps)
            return outcome

        def filmed_reset(**arguments: Any) -> Any:
            outcome = reset(**arguments)
            if arguments.get("seed") is not None:  # not the automatic one after the last step
                self._add(env.render(), fps)
            return outcome

        env.step, env.reset = filmed_step, filmed_reset

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _add(self, frame: Any, fps: float) -> None:
        if not isinstance(frame, np.ndarray) or frame.ndim != 3:
            raise SettingsError("the env renders no pictures")
        if not self._writer:
            height, width = frame.shape[:2]
            zoom = math.ceil(MIN_WIDTH / width)
            # H.264 in yuv420p plays in every browser, and needs even sides.
            scale = f"scale=ceil(iw*{zoom}/2)*2:ceil(ih*{zoom}/2)*2:flags=neighbor"
            self._writer = imageio_ffmpeg.write_frames(
                str(self._output),
                (width, height),
                fps=fps,
                macro_block_size=1,
                output_params=["-vf", scale, "-threads", "1", "-movflags", "+faststart"],
            )
            self._writer.send(None)
        self._writer.send(np.ascontiguousarray(frame[..., :3], dtype=np.uint8))
        self.seconds += 1 / fps
        if self.seconds >= MAX_SECONDS:
            raise VideoFull


def record(run: RunSettings, folder: Path, seeds: Iterable[int], output: Path) -> None:
    """Film whole episodes in the order of their seeds, until the video is MIN_SECONDS long."""
    env_kwargs = run.params.env_kwargs | {"render_mode": "rgb_array"}
    advice = "the env must take render_mode='rgb_array', or else set `publish.video: false`"
    with as_settings_error(advice, (SettingsError,)):
        code = card_code.generate(run.with_params(env_kwargs=env_kwargs))
    names = card_code.execute(code, folder)
    make_env = names["make_env"]
    camera = Camera(output)

    def make_filmed_env() -> Any:
        env, game = make_env()
        camera.watch(game)
        return env, game

    names["make_env"] = make_filmed_env
    with closing(camera), suppress(VideoFull):
        for seed in seeds:
            names["play"](seed)
            if camera.seconds >= MIN_SECONDS:
                break
