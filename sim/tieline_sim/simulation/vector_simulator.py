"""Many episodes at once on the twin, for training, search and fast evaluation."""

from collections.abc import Sequence

import numpy as np

from tieline_sim.kernels.episode_loop import StopCondition, advance_episodes
from tieline_sim.kernels.state import NEVER, RUNNING
from tieline_sim.model.case import Case
from tieline_sim.model.scenario import Scenario
from tieline_sim.simulation.episode_batch import EpisodeBatch, ScenarioBuffer
from tieline_sim.simulation.metrics import EpisodeResult
from tieline_sim.simulation.outages import create_opponent_rng
from tieline_wire.bundle.manifest import Gate

CLOSED_GATE = Gate(threshold=np.inf, review=0)


class VectorSimulator(EpisodeBatch):
    def start(self, env_indices: np.ndarray, gate: Gate, steps: int = NEVER) -> None:
        """Solve the initial state of environments that were reset, and simulate until the gate first opens."""
        self.state.voltage[env_indices] = self.twin.start_voltage
        self.advance(env_indices, np.zeros((len(env_indices), 0, 2), np.int64), gate, steps)

    def advance(self, env_indices: np.ndarray, switchings: np.ndarray, gate: Gate, steps: int = NEVER) -> None:
        """Apply `switchings` (envs, k, 2), then simulate until the gate opens, the episode ends, or for `steps`."""
        switchings, env_indices = np.require(switchings, np.int64, ["C", "W"]), self.check_indices(env_indices)
        self.action_space.check_actions(switchings)
        if len(switchings) != len(env_indices):
            raise ValueError(f"{len(switchings)} lists of switchings for {len(env_indices)} episodes")
        threshold = float(np.float32(gate.threshold or 0))  # observations are compared in float32
        stop = StopCondition(threshold, int(gate.review), int(steps))
        twin = self.twin
        advance_episodes(
            self.case.rules,
            self.layout,
            twin.network,
            twin.workspace,
            self.schedule,
            self.state,
            env_indices,
            switchings,
            stop,
        )

    def get_running_indices(self) -> np.ndarray:
        return np.flatnonzero(self.episode_status["status"] == RUNNING)

    def copy_episodes(self, source: "VectorSimulator", env_indices: np.ndarray) -> np.ndarray:
        """Copy `source`'s `env_indices` into the first environments, sharing its schedule. Returns their indices."""
        self.schedule = source.schedule
        for destination, original in zip(self.state, source.state, strict=True):
            np.take(original, env_indices, axis=0, out=destination[: len(env_indices)], mode="clip")
        return np.arange(len(env_indices))


def build_vector_simulator(case: Case, scenarios: Sequence[Scenario], opponent_seed: int | None) -> VectorSimulator:
    simulator = VectorSimulator(case, ScenarioBuffer(scenarios), len(scenarios))
    for index, scenario in enumerate(scenarios):
        simulator.reset_episode(index, index, create_opponent_rng(opponent_seed, scenario))
    return simulator


def run_do_nothing(case: Case, scenarios: Sequence[Scenario], opponent_seed: int | None = None) -> list[EpisodeResult]:
    """The result of each scenario under the do-nothing policy."""
    simulator = build_vector_simulator(case, scenarios, opponent_seed)
    simulator.start(np.arange(simulator.env_count), CLOSED_GATE)
    return [simulator.get_result(env_index) for env_index in range(simulator.env_count)]
