"""Runs a controller through whole episodes."""

import numpy as np

from tieline_sim.model.scenario import Scenario
from tieline_sim.simulation.metrics import EpisodeResult
from tieline_sim.simulation.single_episode import Simulation
from tieline_sim.simulation.vector_simulator import VectorSimulator
from tieline_trainer.controllers.base import Controller


def run_vector_episodes(simulator: VectorSimulator, controller: Controller) -> list[EpisodeResult]:
    """Run every environment of `simulator`, which must have been reset, to the end of its episode."""
    simulator.start(np.arange(simulator.env_count), controller.gate)
    while len(env_indices := simulator.get_running_indices()):
        switchings = controller.decide(simulator.observe(env_indices), simulator.episode_status["step"][env_indices])
        simulator.advance(env_indices, switchings, controller.gate)
    return [simulator.get_result(env_index) for env_index in range(simulator.env_count)]


def run_episode(simulation: Simulation, scenario: Scenario, controller: Controller) -> EpisodeResult:
    """Run one scenario step by step, on the simulation's engine."""
    simulation.reset(scenario)
    while not simulation.done:
        step, switchings = simulation.step_index, []
        if controller.gate.is_open(np.float32(simulation.loading.max()), simulation.busbar.any(), step):
            switchings = controller.decide(simulation.observe()[None], np.array([step]))[0].tolist()
        simulation.step(switchings)
    return simulation.get_result()
