"""Runs the twin and Grid2Op in lockstep. Shared by the tests and benchmarks/grid2op_agreement.py."""

from typing import NamedTuple

import numpy as np

from tieline_sim.model.observations import BLOCK_KINDS, ObservationSpec
from tieline_sim.powerflow.twin import Twin
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.single_episode import Simulation
from tieline_sim.simulation.vector_simulator import CLOSED_GATE, build_vector_simulator
from tieline_trainer.controllers.base import DoNothingController
from tieline_trainer.grid2op_agent import ControllerAgent

ENV_INDICES = np.zeros(1, np.int64)
TOLERANCES = {"loading": 1e-4, "power": 0.02}  # 1e-3 for the other quantities


class LockstepState(NamedTuple):
    step: int
    twin: np.ndarray | None  # the global observation; None after a blackout
    grid2op: np.ndarray | None
    info: dict  # Grid2Op's


def select_switchings(case, controller, observation, step):
    slices = ObservationSpec(case.grid).slices
    if controller.gate.is_open(observation[slices["loading"]].max(), observation[slices["busbar"]].any(), step):
        return controller.decide(observation[None], np.array([step]))[0]
    return np.zeros((0, 2), np.int64)


def run_lockstep(engine, scenario, controller, simulator=None):
    """Apply the switchings that `controller` selects on the twin to both, until either episode ends."""
    case = engine.case
    simulator = simulator or build_vector_simulator(case, [scenario], None)
    agent = ControllerAgent(engine.env, case, controller)
    obs, done, info = engine.reset(scenario), False, {"exception": []}
    simulator.start(ENV_INDICES, CLOSED_GATE, steps=1)
    while True:
        episode = simulator.get_result(0)
        assert not info.get("is_illegal") and not info.get("is_ambiguous"), info["exception"]
        twin_values = None if episode.blackout else simulator.observe(ENV_INDICES)[0]
        yield LockstepState(episode.steps, twin_values, None if info["exception"] else agent.observe(obs), info)
        if done or not len(simulator.get_running_indices()):
            return
        switchings = select_switchings(case, controller, twin_values, episode.steps)
        simulator.advance(ENV_INDICES, switchings[None], CLOSED_GATE, steps=1)
        obs, _, done, info = engine.env.step(agent.build_action(obs, switchings))


def find_disagreement(slices, state):
    """A description of the first difference, or None. `slices` locates the observation's blocks."""
    if state.twin is None or state.grid2op is None:
        if state.twin is state.grid2op:
            return None
        return "only the twin blacks out" if state.twin is None else f"only Grid2Op ends: {state.info['exception']}"
    for quantity in BLOCK_KINDS:
        twin_values, grid2op_values = state.twin[slices[quantity]], state.grid2op[slices[quantity]]
        if not (errors := np.abs(twin_values - grid2op_values)).max() <= TOLERANCES.get(quantity, 1e-3):
            i = errors.argmax()
            return f"{quantity}[{i}] is {twin_values[i]:.7g} on the twin, and {grid2op_values[i]:.7g} in Grid2Op"
    return None


def assert_episodes_agree(env, case, opponent_seed=None):
    """Compare each observation of the first scenario in the Grid2Op environment `env` with the twin's, doing nothing.

    Returns the twin's finished simulation.
    """
    agent, slices = ControllerAgent(env, case, DoNothingController()), ObservationSpec(case.grid).slices
    simulation = Simulation(case, Twin(case.grid), opponent_seed)
    simulation.reset(load_scenarios(case, None, 1)[0])
    obs, done, info = env.reset(seed=0, options={"time serie id": 0}), False, {"exception": []}
    while True:
        twin_values = None if simulation.blackout else simulation.observe()
        state = LockstepState(
            simulation.step_index, twin_values, None if info["exception"] else agent.observe(obs), info
        )
        assert (difference := find_disagreement(slices, state)) is None, f"step {state.step}: {difference}"
        assert done == simulation.done
        if done:
            return simulation
        simulation.step([])
        obs, _, done, info = env.step(agent.act(obs))
