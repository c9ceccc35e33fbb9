"""Writing a run's checkpoints, and selecting the best one."""

import csv
import io
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tieline_trainer.learners.base import Learner
from tieline_trainer.models.multi_agent_policy import MultiAgentPolicy
from tieline_trainer.runs.run import BEST_CHECKPOINT, CURVE_FILE, LATEST_CHECKPOINT, Run
from tieline_trainer.training.progress import Progress
from tieline_trainer.training.validation import compute_validation_score, is_best_checkpoint
from tieline_wire.common.files import write_atomically

_EXPORT_OBSERVATION_COUNT = 256


class CheckpointWriter:
    """Each checkpoint holds the shield's value function that belongs to its policy, so one rename replaces both."""

    def __init__(self, run: Run, progress: Progress) -> None:
        self._run, self._progress = run, progress
        self._initial_best = run.load(BEST_CHECKPOINT)["at"] if run.has_file(BEST_CHECKPOINT) else None
        # Without a stored best checkpoint the earlier scores are ignored: their weights no longer exist.
        self._validations = [*progress.curve, self._initial_best] if self._initial_best else []

    def save_latest(self, learner: Learner, value: dict[str, Tensor] | None) -> None:
        state: dict[str, Any] = {"learner": learner.state_dict(), "optimiser": learner.optimiser.state_dict()}
        self._run.save(LATEST_CHECKPOINT, state | {"value": value, "progress": asdict(self._progress)})
        curve, text = self._progress.curve, io.StringIO()
        writer = csv.DictWriter(text, list({name: None for point in curve for name in point}))
        writer.writeheader()
        writer.writerows(curve)
        write_atomically(self._run.directory / CURVE_FILE, text.getvalue())

    def save_if_best(self, policy: MultiAgentPolicy, value: dict[str, Tensor] | None, observations: np.ndarray) -> None:
        """Save `policy` if the last point of the curve qualifies. A resumed run never lowers the stored score."""
        point, case = self._progress.curve[-1], policy.model_spec.case
        self._validations.append(point)
        if self._initial_best and (
            point == self._initial_best
            or compute_validation_score(point, case) < compute_validation_score(self._initial_best, case)
        ):
            return
        if is_best_checkpoint(self._validations, case):
            # Export verifies the ONNX models on these observations, so it needs no scenarios.
            sample = torch.from_numpy(observations[:_EXPORT_OBSERVATION_COUNT].copy())
            checkpoint = {"team": policy.state_dict(), "value": value, "observations": sample, "at": point}
            self._run.save(BEST_CHECKPOINT, checkpoint)
