"""The controller interface: a gate, and switchings for the observations at which it opens."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from tieline_sim.model.case import Case
from tieline_sim.model.observations import locate_region_observation
from tieline_sim.simulation.vector_simulator import CLOSED_GATE
from tieline_wire.bundle.manifest import PROPOSAL_COUNT, Gate

if TYPE_CHECKING:  # a baseline or a bundle is evaluated without importing torch
    from tieline_sim.planning.shield import Shield
    from tieline_trainer.models.multi_agent_policy import MultiAgentPolicy
    from tieline_wire.bundle.inference import BundlePolicy


class Controller(Protocol):
    gate: Gate

    def decide(self, observations: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """(batch, k, 2) substations and patterns, from global observations. Substation -1 is no-op."""


class DoNothingController:
    gate = CLOSED_GATE

    def decide(self, observations: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return np.zeros((len(observations), 0, 2), np.int64)


class PolicyController:
    def __init__(self, policy: "MultiAgentPolicy") -> None:
        self.team, self.gate = policy, policy.gate

    def decide(self, observations: np.ndarray, steps: np.ndarray) -> np.ndarray:
        output = self.team.decide(self.team.build_batch(observations))
        return self.team.model_spec.decode_actions(output.action.cpu().numpy())


class BundleController:
    """A bundle's ONNX models, run as its daemons run them. `without` lists absent regions, or the coordinator."""

    def __init__(
        self, policy: "BundlePolicy", case: Case, without: Sequence[str] = (), shield: "Shield | None" = None
    ) -> None:
        regions = policy.manifest.regions
        self.shield = None if without else shield  # it needs the coordinator, and every region's report
        self.policy, self.gate = policy, Gate(None) if "coordinator" in without else policy.manifest.gate
        self._observation_indices = [locate_region_observation(case.grid, region) for region in regions]
        self._switchings = [region.switchings for region in regions]
        self._is_present = np.array([region.name not in without for region in regions])
        self._is_coordinated = "coordinator" not in without

    def decide(self, observations: np.ndarray, steps: np.ndarray) -> np.ndarray:
        local_observations = [observations[:, index] for index in self._observation_indices]
        actions = self.policy.decide(local_observations, steps, self._is_present, self._is_coordinated)
        if self.shield:
            proposals = [
                agent.propose_actions(batch, PROPOSAL_COUNT)
                for agent, batch in zip(self.policy.agents, local_observations, strict=True)
            ]
            for i, policy_action in enumerate(actions):
                reports = [batch[i] for batch in local_observations]
                actions[i] = self.shield.select_actions(reports, [batch[i] for batch in proposals], policy_action)
        return np.stack([table[indices] for table, indices in zip(self._switchings, actions.T, strict=True)], axis=1)
