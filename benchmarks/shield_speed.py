"""CPU time of a shielded decision and of a greedy one, on the congested states that the shielded policy reaches.

python -m benchmarks.shield_speed BUNDLE SCENARIOS
"""

import sys
import time

import numpy as np

from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.vector_simulator import build_vector_simulator
from tieline_trainer.evaluation.loading import load_controller
from tieline_trainer.search.greedy import GreedyController


def main(bundle: str, directory: str) -> None:
    case, shielded_controller, _ = load_controller(bundle, shield=True)
    simulator = build_vector_simulator(case, load_scenarios(case, directory), None)
    congested_observations = []
    simulator.start(np.arange(simulator.env_count), shielded_controller.gate)
    while len(env_indices := simulator.get_running_indices()):
        observations = simulator.observe(env_indices)
        is_congested = simulator.episode_status["peak"][env_indices] >= GreedyController.gate.alarm_threshold
        congested_observations += list(observations[is_congested])
        actions = shielded_controller.decide(observations, simulator.episode_status["step"][env_indices])
        simulator.advance(env_indices, actions, shielded_controller.gate)

    controllers = {"every agent, the coordinator and the shield": shielded_controller, "greedy": GreedyController(case)}
    for name, controller in controllers.items():
        milliseconds = []
        for observation in (congested_observations[0], *congested_observations):  # the first call is a warm-up
            start_time = time.process_time()
            controller.decide(observation[None], np.zeros(1, int))
            milliseconds.append(1000 * (time.process_time() - start_time))
        mean, p99 = np.mean(milliseconds[1:]), np.percentile(milliseconds[1:], 99)
        print(f"{name}: {len(congested_observations)} decisions, mean {mean:.2f} ms, p99 {p99:.2f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
