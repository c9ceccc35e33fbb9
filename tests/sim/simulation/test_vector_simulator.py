"""The compiled loop solves rows ahead and skips uncongested steps, and must still match `Simulation`."""

from dataclasses import asdict, replace

import numpy as np
import pytest

from tieline_sim.cases.loading import load_case
from tieline_sim.model.actions import ActionSpace
from tieline_sim.model.observations import ObservationSpec
from tieline_sim.powerflow.twin import Twin
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.episode_batch import ScenarioBuffer
from tieline_sim.simulation.outages import create_opponent_rng
from tieline_sim.simulation.single_episode import Simulation
from tieline_sim.simulation.vector_simulator import CLOSED_GATE, VectorSimulator
from tieline_wire.bundle.manifest import Gate

ENV_INDICES = np.array([0])


def start_simulator(case, scenario, gate, seed=None, env_count=1):
    simulator = VectorSimulator(case, ScenarioBuffer([scenario]), env_count)
    for env_index in range(env_count):
        simulator.reset_episode(env_index, 0, create_opponent_rng(seed, scenario))
    simulator.start(np.arange(env_count), gate)
    return simulator


@pytest.mark.parametrize("name", ["bus14", "bus36-icaps", "bus118"])
@pytest.mark.parametrize("seed", range(4))
def test_vector_simulator_stops_at_the_gate_and_matches_simulation(name, seed):
    case, gate, rng = load_case(name), Gate(0.9, review=11), np.random.default_rng(seed)
    scenario = load_scenarios(case, None)[0]
    scenario = replace(scenario, rows=scenario.rows[:900], maintenance=np.array([[5, 20 + seed, 31]]))
    actions = ActionSpace.build(case.grid).actions
    opponent_seed = seed if case.opponent else None
    simulator = start_simulator(case, scenario, gate, opponent_seed)
    simulation = Simulation(case, Twin(case.grid), opponent_seed)
    simulation.reset(scenario)
    while not simulation.done:
        switchings = np.zeros((0, 2), int)
        if gate.is_open(simulation.loading.max(), simulation.busbar.any(), simulation.step_index):
            assert simulator.episode_status["step"][0] == simulation.step_index
            np.testing.assert_allclose(simulator.observe(ENV_INDICES)[0], simulation.observe(), atol=2e-3, rtol=1e-4)
            switchings = actions[rng.integers(len(actions), size=int(rng.random() < 0.3))]
            simulator.advance(ENV_INDICES, switchings[None], gate)
        simulation.step(switchings.tolist())
    assert asdict(simulator.get_result(0)) == pytest.approx(asdict(simulation.get_result()), abs=1e-4)


def test_copied_episode_has_the_same_trajectory_and_does_not_modify_its_source():
    case = load_case("bus14")
    simulator = start_simulator(case, load_scenarios(case, None)[0], Gate(0.95))
    before, copies = simulator.observe(ENV_INDICES), VectorSimulator(case, simulator.scenario_buffer, 2)
    env_indices = copies.copy_episodes(simulator, np.array([0, 0]))
    copies.advance(env_indices, np.array([[[-1, 0]], [[1, 0b110]]]), CLOSED_GATE)
    assert copies.episode_status["step"][0] == 799
    assert copies.episode_status["interventions"].tolist() == [0, 1]
    np.testing.assert_array_equal(simulator.observe(ENV_INDICES), before)


def test_scaling_keeps_the_balance_of_load_and_generation():
    case = load_case("bus14")
    simulator, slices = (
        start_simulator(case, load_scenarios(case, None)[0], Gate(None)),
        ObservationSpec(case.grid).slices,
    )
    reference = simulator.observe(ENV_INDICES)[0]
    simulator.schedule.scale[0, [0, 22]] = 1.5, 0.5  # the first load and the first generator
    scaled = simulator.observe(ENV_INDICES)[0]
    assert scaled[slices["load_p"]][0] == pytest.approx(1.5 * reference[slices["load_p"]][0])
    surplus = [
        observation[slices["gen_p"]].sum() - observation[slices["load_p"]].sum() for observation in (reference, scaled)
    ]
    assert surplus[1] == pytest.approx(surplus[0], abs=1e-3)


def test_indices_are_checked_before_they_reach_compiled_code():
    case = load_case("bus14")
    simulator = start_simulator(case, load_scenarios(case, None)[0], Gate(None))
    with pytest.raises(ValueError, match="substations of this grid"):
        simulator.advance(ENV_INDICES, np.array([[[14, 0]]]), Gate(None))
    with pytest.raises(IndexError):
        simulator.observe(np.array([1]))


def test_region_observes_its_elements_and_incident_lines():
    grid = load_case("bus14").grid
    layout = ObservationSpec(grid, [6, 7]).layout
    ends = sorted(sorted([int(grid.line_origin[i]), int(grid.line_extremity[i])]) for i in layout["loading"])
    assert ends == [[3, 6], [6, 7], [6, 8]]
    assert [grid.gen_names[gen] for gen in layout["gen_p"]] == ["gen_7_3"]
    assert (layout["load_p"], layout["cooldown"], len(layout["busbar"])) == ([], [6, 7], 5)
