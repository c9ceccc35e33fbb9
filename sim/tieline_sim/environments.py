"""The twin as a Gymnasium environment, for one agent, and as a PettingZoo one, for an agent in each region."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import numpy as np
import pettingzoo
from gymnasium.spaces import Box, Discrete

from tieline_sim.cases.loading import load_case
from tieline_sim.kernels.state import BLACKOUT, COMPLETED
from tieline_sim.model.actions import ActionSpace
from tieline_sim.model.case import Case
from tieline_sim.model.observations import ObservationSpec
from tieline_sim.model.scenario import Scenario
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.episode_batch import ScenarioBuffer
from tieline_sim.simulation.outages import check_opponent
from tieline_sim.simulation.vector_simulator import VectorSimulator
from tieline_wire.bundle.manifest import Gate
from tieline_wire.common.errors import UserError

Info = dict[str, Any]
_ENV_INDICES = np.zeros(1, np.int64)
_API_TEST_OPTIONS = {"options": 1}  # PettingZoo's `parallel_api_test` requires `reset` to accept this


class GridEnv(gymnasium.Env[np.ndarray, Any]):
    """One agent observes the whole grid. An action is an index into `catalogue`.

    A step simulates until the gate next opens. Its reward is the fraction of the scenario simulated since the previous
    reward, so an episode's return is its duration. A blackout terminates; the scenario's end truncates.

    Args:
        case: A loaded case, a built-in case's name, or a path.
        scenarios: Loaded scenarios or their directory. None selects the case's own.
        gate: The loading at or above which the agent acts. None: it acts at every step.
        review: While a substation is split, the gate also opens every `review` steps. 0 disables that.
        opponent: Whether attacks and random maintenance are sampled.
        render_mode: Must be None: the environment does not render.
    """

    def __init__(
        self,
        case: Case | str | Path = "bus14",
        scenarios: Sequence[Scenario] | str | Path | None = None,
        gate: float | None = 0.95,
        review: int = 0,
        opponent: bool = False,
        render_mode: str | None = None,
    ) -> None:
        if render_mode is not None:
            raise UserError(f"render_mode is {render_mode!r}, and must be None: the environment does not render")
        self.case = case if isinstance(case, Case) else load_case(case)
        if scenarios is None or isinstance(scenarios, str | Path):
            scenarios = load_scenarios(self.case, Path(scenarios) if scenarios else None)
        if not scenarios:
            raise UserError("an environment needs at least one scenario")
        for scenario in scenarios if opponent else ():
            check_opponent(self.case, scenario)
        grid = self.case.grid
        spec = ObservationSpec(grid)
        self.gate, self.opponent = Gate(gate, review), opponent
        self.catalogue, self.blocks = ActionSpace.build(grid), spec.slices
        self.observation_space, self.action_space = _build_box(spec.size), Discrete(self.catalogue.size)
        self._simulator = VectorSimulator(self.case, ScenarioBuffer(scenarios), 1)
        self._scenario_indices = {scenario.name: scenario_index for scenario_index, scenario in enumerate(scenarios)}
        self._rewarded_steps: int | None = None  # None outside an episode

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        """Simulate a random scenario, or the one named by `options["scenario"]`, until the gate first opens."""
        if unknown := [key for key in options or () if key != "scenario"]:
            raise UserError(f"reset has no option {unknown[0]!r}: its only option is 'scenario'")
        super().reset(seed=seed)
        name = (options or {}).get("scenario")
        if name is not None and name not in self._scenario_indices:
            raise UserError(f"there is no scenario called {name!r}")
        simulator, rng = self._simulator, self.np_random
        scenario_index = (
            int(rng.integers(len(simulator.scenario_buffer.scenarios)))
            if name is None
            else self._scenario_indices[name]
        )
        simulator.reset_episode(0, scenario_index, rng if self.opponent else None)
        simulator.start(_ENV_INDICES, self.gate)
        self._rewarded_steps = 0
        return self.observe(), self._build_info()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, Info]:
        return self.switch([_decode_action(self.catalogue, action)])

    def switch(self, switchings: Sequence[tuple[int, int]]) -> tuple[np.ndarray, float, bool, bool, Info]:
        """Like `step`, for any number of (substation, pattern) pairs."""
        if self._rewarded_steps is None:
            raise gymnasium.error.ResetNeeded("no episode is running: call reset")
        self._simulator.advance(_ENV_INDICES, np.array(switchings, np.int64).reshape(1, -1, 2), self.gate)
        status, info = self._simulator.episode_status[0], self._build_info()
        reward = float((status["step"] - self._rewarded_steps) / status["horizon"])
        terminated, truncated = bool(status["status"] == BLACKOUT), bool(status["status"] == COMPLETED)
        self._rewarded_steps = int(status["step"])
        if terminated or truncated:
            self._rewarded_steps, info["metrics"] = None, self._simulator.get_result(0)
        return self.observe(), reward, terminated, truncated, info

    def observe(self) -> np.ndarray:
        return self._simulator.observe(_ENV_INDICES)[0]

    def action_masks(self, catalogue: ActionSpace | None = None) -> np.ndarray:
        """False for the actions whose substation is in cooldown: such an action is a no-op."""
        state = self._simulator.observation_spec.decode(self.observe())
        return self.catalogue.is_legal(state, (catalogue or self.catalogue).actions)

    def _build_info(self) -> Info:
        return {"step": int(self._simulator.episode_status["step"][0])}


class RegionsEnv(pettingzoo.ParallelEnv[str, np.ndarray, int]):
    """One agent per region, with that region's observation and an action that is an index into `catalogues[name]`.

    It takes `GridEnv`'s arguments, and every agent receives `GridEnv`'s reward.
    """

    metadata: ClassVar[Info] = {"name": "tieline_regions_v0", "render_modes": []}
    render_mode = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._grid_env = GridEnv(*arguments, **options)
        self.case = case = self._grid_env.case
        self.possible_agents = list(case.regions)
        self.agents: list[str] = []
        self.catalogues = {
            name: ActionSpace.build(case.grid, substations) for name, substations in case.regions.items()
        }
        self.views = {name: ObservationSpec(case.grid, substations) for name, substations in case.regions.items()}
        self.observation_spaces = {name: _build_box(spec.size) for name, spec in self.views.items()}
        self.action_spaces = {name: Discrete(catalogue.size) for name, catalogue in self.catalogues.items()}
        self.state_space = self._grid_env.observation_space

    def observation_space(self, agent: str) -> gymnasium.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gymnasium.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Info | None = None) -> tuple[dict, dict]:
        observation, info = self._grid_env.reset(seed=seed, options=None if options == _API_TEST_OPTIONS else options)
        self.agents = list(self.possible_agents)
        return self._split_observation(observation), self._build_infos(info)

    def step(self, actions: Mapping[str, int]) -> tuple[dict, dict, dict, dict, dict]:
        """An agent that is missing from `actions` takes the no-op action."""
        switchings = [_decode_action(self.catalogues[name], action) for name, action in actions.items()]
        observation, *outcome, info = self._grid_env.switch(switchings)
        rewards, terminations, truncations = (dict.fromkeys(self.possible_agents, value) for value in outcome)
        if "metrics" in info:
            self.agents = []
        return self._split_observation(observation), rewards, terminations, truncations, self._build_infos(info)

    def state(self) -> np.ndarray:
        """The global observation, for a critic."""
        return self._grid_env.observe()

    def _split_observation(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        return {name: observation[spec.index] for name, spec in self.views.items()}

    def _build_infos(self, info: Info) -> dict[str, Info]:
        masks = {name: self._grid_env.action_masks(catalogue) for name, catalogue in self.catalogues.items()}
        return {name: info | {"action_mask": mask.astype(np.int8)} for name, mask in masks.items()}


def _build_box(size: int) -> Box:
    return Box(-np.inf, np.inf, (size,), np.float32)


def _decode_action(catalogue: ActionSpace, action: int) -> tuple[int, int]:
    if not 0 <= action < catalogue.size:
        raise ValueError(f"action {action} is not one of 0 to {catalogue.size - 1}")
    return tuple(catalogue.actions[action])


gymnasium.register("tieline/Grid-v0", f"{__name__}:GridEnv")
