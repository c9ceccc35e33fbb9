"""CPU time per step and memory against grid size, on generated scenarios.

Usage: python -m benchmarks.grid_size
"""

import time
from dataclasses import replace

import numpy as np

from tieline_sim.cases.loading import load_case
from tieline_sim.scenarios.generators import generate_scenarios
from tieline_sim.simulation.episode_batch import ScenarioBuffer
from tieline_sim.simulation.vector_simulator import CLOSED_GATE, VectorSimulator

NETWORKS = ("case118", "case_illinois200", "case1354pegase", "case2869pegase")


def main() -> None:
    print(f"{'network':18}{'buses':>7}{'steps':>7}{'µs/step':>9}{'per bus':>9}{'KiB':>8}{'per bus':>9}")
    for name in NETWORKS:
        case = load_case(name)
        # Without limits nothing trips, so the steps are comparable across grids.
        case = replace(case, grid=replace(case.grid, line_limit=np.full(case.grid.lines, np.inf)))
        scenarios = list(generate_scenarios(case, (), count=1, days=2, seed=0))
        simulator = VectorSimulator(case, ScenarioBuffer(scenarios), 1)
        seconds = []
        for _ in range(5):
            simulator.reset_episode(0, 0, None)
            start_time = time.process_time()
            simulator.start(np.array([0]), CLOSED_GATE)
            seconds.append(time.process_time() - start_time)
        steps, buses = simulator.get_result(0).steps, case.grid.substations
        microseconds = 1e6 * min(seconds) / steps
        # The solver's matrices and factors, one episode's state, and one row of injections.
        arrays = *simulator.twin.network, *simulator.twin.workspace, *simulator.state, case.grid.default_row
        kibibytes = sum(np.asarray(array).nbytes for array in arrays) / 1024
        print(
            f"{name:18}{buses:7}{steps:7}{microseconds:9.1f}{microseconds / buses:9.3f}"
            f"{kibibytes:8.0f}{kibibytes / buses:9.2f}"
        )


if __name__ == "__main__":
    main()
