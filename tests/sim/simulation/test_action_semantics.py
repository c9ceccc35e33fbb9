"""`ActionSpace` and `ObservationSpec` describe what the kernels do."""

import numpy as np
import pytest

from tieline_sim.cases.loading import load_case
from tieline_sim.model.actions import ActionSpace
from tieline_sim.model.observations import ObservationSpec
from tieline_sim.powerflow.twin import Twin
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.single_episode import Simulation


@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_applies_exactly_the_effective_actions(seed):
    case, rng = load_case("bus36"), np.random.default_rng(seed)
    spec, action_space = ObservationSpec(case.grid), ActionSpace.build(case.grid, [1, 4, 7])
    actions = action_space.actions[rng.permutation(action_space.size)[:8]]
    simulation, scenario = Simulation(case, Twin(case.grid)), load_scenarios(case, None, 1)[0]
    simulation.reset(scenario)
    outcomes = set()
    for action in rng.choice(actions, 100):
        if simulation.done:
            simulation.reset(scenario)
        state = spec.decode(simulation.observe())
        is_effective, interventions = bool(action_space.is_effective(state, action)), simulation.interventions
        outcomes.add((bool(action_space.is_legal(state, action)), is_effective))
        if is_effective:
            action_space.apply_action(state, action)
        simulation.step([action])
        assert simulation.interventions - interventions == is_effective
        assert np.array_equal(simulation.busbar, state.busbar)
    assert outcomes == {(True, True), (True, False), (False, False)}


def test_a_region_decodes_its_part_of_the_global_observation(bus14):
    global_spec = ObservationSpec(bus14.grid)
    observations = np.random.default_rng(0).random((3, global_spec.size), np.float32)
    assert np.array_equal(global_spec.encode(global_spec.decode(observations)), observations)
    for substations in bus14.regions.values():
        spec = ObservationSpec(bus14.grid, substations)
        for block, values in spec.decode(observations[:, spec.index])._asdict().items():
            assert np.array_equal(values, getattr(global_spec.decode(observations), block)[:, spec.layout[block]])
