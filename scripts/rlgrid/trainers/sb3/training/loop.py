"""One attempt at a run: resume, learn, evaluate, checkpoint, and save the model."""

import pickle
import re
import time
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from torch.optim.optimizer import register_optimizer_step_post_hook

from rlgrid.files import writing

from .. import files
from ..envs.oversights import refuse_oversights
from ..envs.probes import refuse_learning_wrappers
from ..envs.vectors import as_plain
from ..errors import Diverged, SettingsError, warnings_on_success
from ..fast.choice import choose_learner
from ..memory import Memory
from ..replay import restore_env
from ..resuming import checkpoints, model_state
from ..resuming.stopping import StopRequest, TrainingStopped
from ..settings import RunSettings
from .evaluation import evaluate
from .hyperparameters import schedules
from .metrics_log import MetricsLog
from .model import make_model, make_training_envs, trains_by_episode

# How long a stop waits for the rollout and update under way. Slurm kills after 30.
STOP_GRACE_SECONDS = 10.0
# How torch refuses to sample from a categorical, a normal and a Bernoulli distribution of NaN.
CANNOT_SAMPLE = r"probability tensor contains|normal expects all elements of std|p_in >= 0"
# The model's methods that this loop or the fast path replaces. They are not saved with it.
HOOKS = ["collect_rollouts", "train", "_on_step"]


class TrainingLoop(BaseCallback):
    """Evaluates and checkpoints between the rollouts of Stable-Baselines3's `learn`."""

    def __init__(self, run: RunSettings, work: Path, stop: StopRequest) -> None:
        super().__init__()
        self.run = run
        self.work = work
        self.stop = stop
        self.resumed_from = checkpoints.load_newest(work)
        if run.shorter and not self.resumed_from:
            raise SettingsError(
                "extend_from: no intact checkpoint is left; `rlgrid reset` this run"
            )
        with warnings_on_success():
            self.envs = make_training_envs(run)
            refuse_learning_wrappers(run, self.envs[0])
            if not self.resumed_from:  # Only new runs are refused; one under way may go on.
                refuse_oversights(run, self.envs[0])
            self.model = make_model(run, self.envs)
        self.learner, self.path_description = choose_learner(self.model, self._heartbeat)
        # An extension tells the runner which params follow a schedule over `steps`.
        extra_fields = {"schedules": schedules(run.params, self.model)} if run.shorter else {}
        self.progress = files.ProgressFile(work, extra_fields)
        self.metrics = MetricsLog()
        self.saved_step = 0
        self.saved_at = self.rollout_began = time.monotonic()

    @property
    def step(self) -> int:
        return self.model.num_timesteps

    def train_and_save(self) -> None:
        try:
            self._train()
            self.progress.write(self.step)
            if normalizer := self.model.get_vec_normalize_env():
                with writing(self.work / files.NORMALIZER) as file:
                    pickle.dump(as_plain(normalizer), file)
            with writing(self.work / files.MODEL) as file:
                self.learner.store()
                self.model.save(file, exclude=HOOKS)
        finally:
            for env in self.envs:
                env.close()

    def _train(self) -> None:
        try:
            self._learn()
            self.metrics.seconds += time.monotonic() - self.rollout_began
            self._check_weights()
            # Saved before the final evaluation, since a longer run would not evaluate here.
            if self.run.keep_checkpoint is not False:
                model_state.make_observation_contiguous(self.model)
                checkpoints.keep_last(self.work, self._state(), bool(self.run.keep_checkpoint))
            self._evaluate()
        except Diverged as error:
            self._end_as_diverged(str(error))
        except RuntimeError as error:  # Outputs can overflow while the weights are finite.
            if not re.search(CANNOT_SAMPLE, str(error)):
                raise
            self._end_as_diverged("outputs")

    def _check_weights(self) -> None:
        """Raise Diverged unless all weights are finite. DQN would go on without any error."""
        if not self.learner.has_finite_weights():
            raise Diverged("weights")

    def _end_as_diverged(self, part: str) -> None:
        """Record the divergence as a result, since another attempt would only repeat it."""
        self.metrics.end_with_nan(self.step)
        self._report()
        print(f"Diverged: the policy's {part} are no longer finite", flush=True)

    def _learn(self) -> None:
        """Call `learn`, with `_between_rollouts` hooked in before each rollout."""
        model: Any = self.model
        collect_rollouts = model.collect_rollouts

        def collect(*args: Any, **kwargs: Any) -> Any:
            self._between_rollouts()
            return collect_rollouts(*args, **kwargs)

        # The on_rollout_start callback is too late: gSDE has drawn its noise by then.
        model.collect_rollouts = collect
        if self.resumed_from:
            # A dummy observation keeps learn() from resetting the envs, which `_resume` replays.
            model._last_obs = {}
        options: dict[str, Any] = {"reset_num_timesteps": not self.resumed_from}
        if not model.verbose and not model.tensorboard_log:
            options["log_interval"] = None  # Nobody reads the summaries, which take time.
        if (logs := model.tensorboard_log) and not Path(logs).resolve().is_relative_to(self.work):
            # Other runs write there too, and SB3 would resume in the newest folder of its name.
            options["tb_log_name"] = "-".join(self.work.parent.parts[-3:])  # env, model and seed
        with register_optimizer_step_post_hook(lambda *_: self._heartbeat()):
            model.learn(self.run.steps, callback=self, **options)

    def _on_training_start(self) -> None:
        if self.resumed_from:
            self._resume(self.resumed_from)
        else:
            print(f"Training {self.run.algo} on {self.run.env} ({self.model.device})", flush=True)
        print(f"Taking {self.path_description}", flush=True)
        self.learner.load()
        self.metrics.record_losses_of(self.model)
        files.write_metrics(self.work, self.metrics.rows)
        self.stop.deferred = True
        self.progress.write(self.step)
        self.saved_at = self.rollout_began = time.monotonic()

    def _on_step(self) -> bool:
        self._heartbeat()
        return True

    def _heartbeat(self) -> None:
        """Show a sign of life, and give up the rollout if a stop has waited too long for it."""
        self.progress.refresh(self.step)
        if self.stop.requested_longer_than(STOP_GRACE_SECONDS):
            print(f"Stopped within a long rollout; step {self.saved_step} is saved", flush=True)
            raise TrainingStopped

    def _between_rollouts(self) -> None:
        """Stop, evaluate or checkpoint, whichever is due. Only here is all the state known."""
        self._check_weights()
        model_state.make_observation_contiguous(self.model)
        rollout = time.monotonic() - self.rollout_began
        self.metrics.seconds += rollout
        self._stop_if_asked()
        every = self.run.eval_every
        if not self.metrics.rows or self.step // every > self.metrics.last_step // every:
            self._evaluate()  # at the start, and on passing each multiple of `every`
        # Save now if the interval would be over before the next rollout has ended.
        due = time.monotonic() + rollout - self.saved_at >= self.run.checkpoint_every
        # A stop abandons slow rollouts, so save after each if there is no replay buffer to write.
        slow = rollout > STOP_GRACE_SECONDS
        if due or (slow and isinstance(self.model, OnPolicyAlgorithm)):
            self._checkpoint()
        self.rollout_began = time.monotonic()

    def _stop_if_asked(self) -> None:
        if self.stop.requested:
            self._checkpoint()
            print(f"Stopped at step {self.step}", flush=True)
            raise TrainingStopped

    def _evaluate(self) -> None:
        def heartbeat() -> None:
            self.progress.refresh(self.step)
            if self.stop.requested:
                raise TrainingStopped

        try:
            evaluation = evaluate(self.model, self.run, heartbeat)
        except TrainingStopped:
            self._stop_if_asked()  # Checkpoint only now, with training's generators restored.
            raise
        step = self.step
        if trains_by_episode(self.model):  # Rounded down, so that all seeds share their steps.
            step = self.run.steps if step >= self.run.steps else step - step % self.run.eval_every
        self.metrics.add(step, evaluation, self.model)
        self._report()

    def _report(self) -> None:
        files.write_metrics(self.work, self.metrics.rows)
        step = self.metrics.last_step
        score = self.metrics.rows[-1]["return"]
        print(f"Step {step:,} of {self.run.steps:,}: return {score:.6g}", flush=True)

    def _checkpoint(self) -> None:
        if self.step > self.saved_step:
            checkpoints.save(self.work, self.step, self._state())
            self.progress.write(self.step)
        self.saved_step = self.step
        self.saved_at = time.monotonic()

    def _state(self) -> dict[str, Any]:
        self.learner.store()
        return {
            "model": model_state.capture(self.model),
            "episodes": [(list(env.recordings), Memory.capture(env.env)) for env in self.envs],
            "journal": vars(self.metrics),
            "resumed_exactly": self.progress.resumed_exactly,
        }

    def _resume(self, checkpoint: dict[str, Any]) -> None:
        self.saved_step = checkpoint["model"]["model"]["num_timesteps"]
        vars(self.metrics).update(checkpoint["journal"])
        self.progress.resumed_exactly &= checkpoint["resumed_exactly"]
        # Envs first, since they may draw from the generators that the model's state puts back.
        outcomes = [
            restore_env(env, recordings, memory, lambda: self.progress.refresh(self.saved_step))
            for env, (recordings, memory) in zip(self.envs, checkpoint["episodes"], strict=True)
        ]
        model_state.restore(self.model, checkpoint["model"])
        print(f"Resumed from step {self.step}", flush=True)
        if not all(is_exact for is_exact, _ in outcomes):
            print(f"{self.run.env} did not replay exactly; beginning new episodes", flush=True)
            self.progress.resumed_exactly = False
            model_state.begin_new_episodes(self.model)
        elif lost := sorted({name for _, missing in outcomes for name in missing}):
            names = ", ".join(lost)
            print(f"The resume did not restore these attributes of the env: {names}", flush=True)
            self.progress.resumed_exactly = False
