"""One worker's training loop: imitation, then reinforcement learning, with periodic validation and checkpoints."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tieline_trainer.config.batch_size import limit_batch_sizes
from tieline_trainer.config.settings import Settings
from tieline_trainer.envs.rollout import collect_rollout
from tieline_trainer.envs.training_env import TrainingEnv
from tieline_trainer.learners import LEARNERS
from tieline_trainer.learners.distributed import WorkerGroup
from tieline_trainer.learners.ppo import Ppo
from tieline_trainer.models.multi_agent_policy import MultiAgentPolicy
from tieline_trainer.models.spec import ModelSpec
from tieline_trainer.runs.run import LATEST_CHECKPOINT, Run
from tieline_trainer.training.afterstate_value import AfterstateValueTrainer
from tieline_trainer.training.checkpoints import CheckpointWriter
from tieline_trainer.training.imitation import ImitationTrainer
from tieline_trainer.training.preparation import TrainingData, warm_up_torch
from tieline_trainer.training.progress import Progress, ProgressLine
from tieline_trainer.training.tensorboard_logger import TensorBoardLogger
from tieline_trainer.training.validation import validate_policy
from tieline_wire.common.errors import UserError

_CHECKPOINT_INTERVAL_SECONDS = 15
_VALUE_TRAINING_START = 0.5


class TrainingLoop:
    """Trains from `checkpoint`, or from new weights if it is None. Only the leader writes to `run`."""

    def __init__(
        self,
        settings: Settings,
        model_spec: ModelSpec,
        data: TrainingData,
        workers: WorkerGroup,
        run: Run,
        checkpoint: dict[str, Any] | None,
    ) -> None:
        settings = limit_batch_sizes(settings, model_spec.action_space.size)
        self.settings, self.workers, self.validation_buffer = settings, workers, data.validation
        warm_up_torch(settings.device)
        torch.manual_seed(settings.seed)
        self.policy = MultiAgentPolicy(model_spec, settings)
        self.learner = LEARNERS[settings.method](self.policy, settings, workers).to(settings.device)
        self.progress = Progress(**checkpoint["progress"]) if checkpoint else Progress()
        if checkpoint:
            # Recomputed, because the budget may have changed.
            self.progress.validations = int(self.progress.get_budget_fraction(settings) * settings.validations)
            run.restore_weights(self.learner, checkpoint["learner"], LATEST_CHECKPOINT)
            self.learner.optimiser.load_state_dict(checkpoint["optimiser"])
        rng = np.random.default_rng([settings.seed, workers.rank, self.progress.iterations])
        torch.manual_seed(int(rng.integers(2**62)))
        self.env = TrainingEnv(model_spec.case, data.training, settings, len(model_spec.regions), rng)
        self._imitation_trainer: ImitationTrainer | None = None
        self._value_trainer: AfterstateValueTrainer | None = None
        self._restored_value: dict[str, Tensor] | None = checkpoint["value"] if checkpoint else None
        self._checkpoints = CheckpointWriter(run, self.progress) if workers.is_leader else None
        self._logger = TensorBoardLogger(run.directory, self.progress.steps) if workers.is_leader else None

    def train(self, is_interrupted: Callable[[], bool]) -> bool:
        """Train until the budget is used. Return False if interrupted earlier."""
        if self.progress.is_validated:
            self._save_if_best()  # the previous process may have been killed between its two checkpoint files
        with ProgressLine(self.settings, enabled=self.workers.is_leader) as progress_line:
            self._use_budget(is_interrupted, progress_line)
        is_finished = self.progress.get_budget_fraction(self.settings) == 1
        if is_finished and not self.progress.is_validated:  # resumed with a budget that was already used
            self.validate_and_save({})
        return is_finished

    def validate_and_save(self, training_metrics: dict[str, float]) -> None:
        progress, case = self.progress, self.policy.model_spec.case
        metrics = validate_policy(self.policy, case, self.validation_buffer, self.settings, self.workers)
        point = {"steps": progress.steps, "seconds": round(progress.seconds, 2)}
        progress.curve.append(point | metrics | training_metrics)
        if self._logger:
            self._logger.log("validation", metrics, progress.steps)
        self._save_latest()  # first, so that a best checkpoint never exists without one to resume from
        self._save_if_best()

    def _use_budget(self, is_interrupted: Callable[[], bool], progress_line: ProgressLine) -> None:
        settings, progress, workers = self.settings, self.progress, self.workers
        get_time = time.process_time if settings.clock == "cpu" else time.monotonic
        workers.all_reduce(torch.zeros(1))  # a barrier: the clock starts when every worker is ready
        start_time, last_save_seconds, interrupted = get_time() - progress.seconds, progress.seconds, False
        while progress.get_budget_fraction(settings) < 1 and not interrupted:
            steps_before, blackouts_before = self.env.step_count, self.env.blackout_count
            metrics, rollout_fraction = self._run_iteration(progress.get_budget_fraction(settings))
            counters = [
                self.env.step_count - steps_before,
                self.env.blackout_count - blackouts_before,
                (get_time() - start_time) * workers.is_leader,  # one clock, so that all workers take the same branches
                is_interrupted(),
            ]
            step_count, blackout_count, progress.seconds, interrupted = workers.all_reduce(
                torch.tensor(counters, dtype=torch.float64)
            ).tolist()
            progress.steps += int(step_count)
            progress.iterations += 1
            self._require_finite_weights()
            metrics["blackouts_per_million_steps"] = 1e6 * blackout_count / step_count
            if self._logger:
                throughput = {"steps_per_second": progress.steps / progress.seconds}
                throughput |= {} if rollout_fraction is None else {"playing_share": rollout_fraction}
                self._logger.log("training", metrics | throughput, progress.steps)
            validations_due = int(progress.get_budget_fraction(settings) * settings.validations)
            if validations_due > progress.validations:
                progress.validations, last_save_seconds = validations_due, progress.seconds
                validation_start = get_time()
                self.validate_and_save(metrics)
                if settings.clock == "cpu":  # otherwise a variant with slow validation would be trained less
                    start_time += get_time() - validation_start
            elif interrupted or progress.seconds - last_save_seconds > _CHECKPOINT_INTERVAL_SECONDS:
                last_save_seconds = progress.seconds
                self._save_latest()
            progress_line.show(progress, rollout_fraction)

    def _run_iteration(self, budget_fraction: float) -> tuple[dict[str, float], float | None]:
        """Return the learner's metrics and the fraction of time spent on the rollout (None during imitation)."""
        imitation_fraction, learner = self.settings.imitation, self.learner
        learner.progress = budget_fraction
        if budget_fraction < imitation_fraction:
            assert isinstance(learner, Ppo)
            self._imitation_trainer = self._imitation_trainer or ImitationTrainer(learner, self.env)
            return self._imitation_trainer.update(budget_fraction / imitation_fraction), None
        self._imitation_trainer = None
        start_time = time.monotonic()
        rollout = collect_rollout(self.env, self.policy, learner.explore, self.settings.decisions)
        rollout_end = time.monotonic()
        metrics = learner.learn(rollout) | self._update_value(budget_fraction)
        return metrics, (rollout_end - start_time) / (time.monotonic() - start_time)

    def _update_value(self, budget_fraction: float) -> dict[str, float]:
        """Train the shield's value function. It starts late because it is initialised from the critic."""
        if not self.settings.appraisal or budget_fraction < _VALUE_TRAINING_START:
            return {}
        if self._value_trainer is None:
            assert isinstance(self.learner, Ppo)
            self._value_trainer = AfterstateValueTrainer(self.learner, self.env, self._restored_value)
        return self._value_trainer.update()

    def _require_finite_weights(self) -> None:
        """Gradients are averaged over the workers, so all of them raise in the same iteration."""
        weights = [*self.learner.parameters(), *(self._value_trainer.value.parameters() if self._value_trainer else ())]
        if not torch.nn.utils.get_total_norm(weights, foreach=True).isfinite():
            raise UserError(
                f"training diverged after {self.progress.steps:,} steps: the weights are NaN or infinite, and were not "
                f"saved. Train a new run with --learning-rate below {self.settings.learning_rate:g}"
            )

    def _get_value_weights(self) -> dict[str, Tensor] | None:
        return self._value_trainer.value.state_dict() if self._value_trainer else self._restored_value

    def _save_latest(self) -> None:
        if self._checkpoints:
            self._checkpoints.save_latest(self.learner, self._get_value_weights())

    def _save_if_best(self) -> None:
        if not self._checkpoints:
            return
        value = self._get_value_weights()
        is_value_current = value and self.progress.get_budget_fraction(self.settings) >= _VALUE_TRAINING_START
        if self.settings.appraisal and self.progress.iterations and not is_value_current:
            assert isinstance(self.learner, Ppo)
            value = self.learner.critic.state_dict(prefix="critic.")  # what the value function is initialised from
        self._checkpoints.save_if_best(self.policy, value, self.env.observe())
