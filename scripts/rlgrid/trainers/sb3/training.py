"""One attempt at a run: resume, learn, evaluate, checkpoint, and save the model."""

import pickle
import time
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from torch.optim.optimizer import register_optimizer_step_post_hook

from rlgrid.files import writing

from . import checkpoints, files, state
from .agent import make_model, make_training_envs, trains_by_episode
from .divergence import Diverged, check_weights, noticing_overflow
from .errors import SettingsError, warnings_on_success
from .evaluation import evaluate
from .hyperparameters import schedules
from .journal import Journal
from .memory import Memory
from .oversights import refuse_oversights
from .probes import refuse_learning_wrappers
from .replay import bring_back
from .settings import Run
from .stopping import Stop, Stopped

# How many seconds a stop waits for the rollout and update under way. Slurm kills after 30.
PATIENCE = 10.0


class Training(BaseCallback):
    """Stable-Baselines3 runs the loop; this steps in between rollouts, where all state is known."""

    def __init__(self, run: Run, work: Path, stop: Stop) -> None:
        super().__init__()
        self.run = run
        self.work = work
        self.stop = stop
        self.resuming = checkpoints.load_newest(work)
        if run.shorter and not self.resuming:
            raise SettingsError(
                "extend_from: no intact checkpoint is left; `rlgrid reset` this run"
            )
        with warnings_on_success():
            self.envs = make_training_envs(run)
            refuse_learning_wrappers(run, self.envs[0])
            if not self.resuming:  # A run that is under way goes on as it began.
                refuse_oversights(run, self.envs[0])
            self.model = make_model(run, self.envs)
        facts = {"schedules": schedules(run.params, self.model)} if run.shorter else {}
        self.progress = files.Progress(work, facts)
        self.journal = Journal()
        self.saved_step = 0
        self.saved_at = self.rollout_began = time.monotonic()

    @property
    def step(self) -> int:
        return self.model.num_timesteps

    def complete(self) -> None:
        try:
            try:
                with noticing_overflow():
                    self._learn()
                    self.journal.seconds += time.monotonic() - self.rollout_began
                    check_weights(self.model)
                    self._keep_last_checkpoint()
                    self._evaluate()
            except Diverged as error:  # It is a result: another attempt would only repeat it.
                self.journal.end_in_nan(self.step)
                self._report()
                print(f"Diverged: {error}", flush=True)
            self._save_model()
        finally:
            for env in self.envs:
                env.close()

    def _learn(self) -> None:
        learner: Any = self.model
        collect_rollouts = learner.collect_rollouts

        def collect(*args: Any, **kwargs: Any) -> Any:
            self._between_rollouts()
            return collect_rollouts(*args, **kwargs)

        # The on_rollout_start callback is too late: gSDE has drawn its noise by then.
        learner.collect_rollouts = collect
        if self.resuming:  # Given an observation, learn() leaves the envs unused, as replay needs.
            learner._last_obs = {}
        with register_optimizer_step_post_hook(lambda *_: self._pulse()):
            learner.learn(self.run.steps, callback=self, reset_num_timesteps=not self.resuming)

    def _on_training_start(self) -> None:
        if self.resuming:
            self._resume(self.resuming)
        else:
            print(f"Training {self.run.algo} on {self.run.env} ({self.model.device})", flush=True)
        self.journal.listen_to(self.model)
        files.write_metrics(self.work, self.journal.rows)
        self.stop.deferred = True
        self.progress.write(self.step)
        self.saved_at = self.rollout_began = time.monotonic()

    def _on_step(self) -> bool:
        self._pulse()
        return True

    def _pulse(self) -> None:
        self.progress.refresh(self.step)
        if self.stop.older_than(PATIENCE):
            print(f"Stopped within a long rollout; step {self.saved_step} is saved", flush=True)
            raise Stopped

    def _between_rollouts(self) -> None:
        check_weights(self.model)
        state.settle_layout(self.model)
        rollout = time.monotonic() - self.rollout_began
        self.journal.seconds += rollout
        # A stop would not wait for so slow a rollout, and without a replay buffer saving is cheap.
        slow = rollout > PATIENCE
        self._stop_if_asked()
        every = self.run.eval_every
        if not self.journal.rows or self.step // every > self.journal.last_step // every:
            self._evaluate()
        # The next chance comes a rollout later, and a kill must cost less than one interval.
        due = time.monotonic() + rollout - self.saved_at >= self.run.checkpoint_every
        if due or (slow and isinstance(self.model, OnPolicyAlgorithm)):
            self._checkpoint()
        self.rollout_began = time.monotonic()

    def _stop_if_asked(self) -> None:
        if self.stop.requested:
            self._checkpoint()
            print(f"Stopped at step {self.step}", flush=True)
            raise Stopped

    def _evaluate(self) -> None:
        def pulse() -> None:
            self.progress.refresh(self.step)
            if self.stop.requested:
                raise Stopped

        try:
            evaluation = evaluate(self.model, self.run, pulse)
        except Stopped:
            self._stop_if_asked()  # Out here, where the generators are training's again.
            raise
        step = self.step
        if trains_by_episode(self.model):  # Rounded down, so that all seeds share their steps.
            step = self.run.steps if step >= self.run.steps else step - step % self.run.eval_every
        self.journal.add(step, evaluation, self.model)
        self._report()

    def _report(self) -> None:
        files.write_metrics(self.work, self.journal.rows)
        step, score = self.journal.last_step, self.journal.rows[-1]["return"]
        print(f"Step {step:,} of {self.run.steps:,}: return {score:.6g}", flush=True)

    def _checkpoint(self) -> None:
        if self.step > self.saved_step:
            checkpoints.save(self.work, self.step, self._state())
            self.progress.write(self.step)
        self.saved_step, self.saved_at = self.step, time.monotonic()

    def _keep_last_checkpoint(self) -> None:
        """Before the final evaluation, which a longer run would not have made."""
        if self.run.keep_checkpoint is not False:
            state.settle_layout(self.model)
            checkpoints.keep_last(self.work, self._state(), bool(self.run.keep_checkpoint))

    def _state(self) -> dict[str, Any]:
        return {
            "model": state.capture(self.model),
            "episodes": [(list(env.recordings), Memory.of(env.env)) for env in self.envs],
            "journal": vars(self.journal),
            "resumed_exactly": self.progress.resumed_exactly,
        }

    def _resume(self, checkpoint: dict[str, Any]) -> None:
        self.saved_step = checkpoint["model"]["model"]["num_timesteps"]
        self.journal.restore(checkpoint)
        self.progress.resumed_exactly &= checkpoint["resumed_exactly"]
        # Envs first, since they may draw from the generators that the model's state puts back.
        episodes = checkpoint.get("episodes") or [([each], None) for each in checkpoint["envs"]]
        outcomes = [
            bring_back(env, recordings, memory, lambda: self.progress.refresh(self.saved_step))
            for env, (recordings, memory) in zip(self.envs, episodes, strict=True)
        ]
        state.restore(self.model, checkpoint["model"])
        print(f"Resumed from step {self.step}", flush=True)
        if not all(same for same, _ in outcomes):
            print(f"{self.run.env} did not replay exactly; beginning new episodes", flush=True)
            self.progress.resumed_exactly = False
            state.begin_new_episodes(self.model)
        elif lost := sorted({name for _, names in outcomes for name in names}):
            print(f"These are not as they were: {', '.join(lost)}", flush=True)
            self.progress.resumed_exactly = False

    def _save_model(self) -> None:
        self.progress.write(self.step)
        if normalizer := self.model.get_vec_normalize_env():
            with writing(self.work / files.NORMALIZER) as file:
                pickle.dump(normalizer, file)
        with writing(self.work / files.MODEL) as file:
            self.model.save(file, exclude=["collect_rollouts"])
