"""Real observations pass the range checks, and the same observations in other units do not."""

import numpy as np
import pytest

from tieline_sim.model.observations import locate_region_observation
from tieline_sim.powerflow.twin import Twin
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.single_episode import Simulation
from tieline_wire.protocol.messages import RefusedError, pack_vector
from tieline_wire.protocol.plausibility import MeasurementValidator


@pytest.fixture(scope="module")
def observations(bus14):
    """An episode without actions, up to its blackout."""
    simulation, states = Simulation(bus14, Twin(bus14.grid)), []
    simulation.reset(load_scenarios(bus14, None, 1)[0])
    while not simulation.done:
        states.append(simulation.observe())
        simulation.step([])
    return np.array(states)


@pytest.fixture(params=range(3))
def region(request, manifest):
    return manifest.regions[request.param]


def test_every_state_of_an_episode_is_accepted(observations, region, bus14):
    assert observations[:, : bus14.grid.lines].max() > 1
    validator = MeasurementValidator(region)
    for values in observations[:, locate_region_observation(bus14.grid, region)]:
        validator.validate(pack_vector(values))


@pytest.mark.parametrize(
    ("block", "scale", "offset"),
    [
        ("loading", 100, 0),
        ("loading", 12, 0),  # percent, at a small fraction of the load
        ("loading", -1, 0),
        ("voltage", 138, 0),
        ("voltage", 0.4, 0),  # kV, on a low-voltage grid
        ("gen_v", 20, 0),
        ("busbar", 1, -1),
        ("closed", 2, 0),
        ("wait", 1, -100),
        ("clock", 24, 0),
    ],
)
def test_a_block_in_another_unit_is_refused(observations, region, bus14, block, scale, offset):
    values = observations[0, locate_region_observation(bus14.grid, region)]
    values[region.slices[block]] = values[region.slices[block]] * scale + offset
    with pytest.raises(RefusedError, match=f"{block} of region {region.name} has .*: expected") as refusal:
        MeasurementValidator(region).validate(pack_vector(values))
    assert refusal.value.reason == "measurement"


@pytest.mark.parametrize(("block", "value"), [("loading", 6), ("voltage", 0.45), ("voltage", 0)])
def test_one_extreme_element_is_accepted(observations, region, bus14, block, value):
    values = observations[0, locate_region_observation(bus14.grid, region)]
    values[region.slices[block].start] = value
    MeasurementValidator(region).validate(pack_vector(values))
