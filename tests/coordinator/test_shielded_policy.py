"""The shielded coordinator's answers, from reports of a real state."""

import numpy as np
import pytest

from tieline_coordinator.activation_policy import ActivationPolicy
from tieline_coordinator.shielded_policy import ShieldedActivationPolicy
from tieline_sim.model.observations import ObservationSpec
from tieline_sim.powerflow.twin import Twin
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.single_episode import Simulation
from tieline_wire.bundle.manifest import read_manifest
from tieline_wire.protocol.messages import RefusedError, Report, pack_vector


@pytest.fixture
def build_reports(bus14):
    """Builds reports of the first row, whose maximum loading opens the bundle's gate."""
    simulation = Simulation(bus14, Twin(bus14.grid))
    simulation.reset(load_scenarios(bus14, None, 1)[0])
    values = {
        name: simulation.observe()[ObservationSpec(bus14.grid, members).index]
        for name, members in bus14.regions.items()
    }
    return lambda *proposals, scale=1: [
        Report(name, "b", "e", 1, 1.0, pack_vector(observation * np.float32(scale)), b"", proposals)
        for name, observation in values.items()
    ]


def test_the_shield_needs_an_open_gate_and_every_regions_proposals(untrained_bundle, build_reports):
    manifest, outcomes = read_manifest(untrained_bundle), []
    unshielded, shielded = (
        ActivationPolicy(untrained_bundle, manifest),
        ShieldedActivationPolicy(untrained_bundle, manifest, outcomes.append),
    )
    for inputs in (build_reports(2, scale=0.5), build_reports(2)[1:], [*build_reports(2)[1:], build_reports()[0]]):
        assert shielded.decide(inputs) == unshielded.decide(inputs)
    assert {item.mode for item in shielded.decide(build_reports(0))} == {"inactive"}
    assert outcomes == ["bypassed", "bypassed", "upheld"]


@pytest.mark.parametrize("action", [-1, 3])
def test_a_proposal_outside_the_catalogue_is_refused(untrained_bundle, build_reports, action):
    with pytest.raises(RefusedError, match="not in its catalogue"):
        ShieldedActivationPolicy(untrained_bundle, read_manifest(untrained_bundle)).validate_report(
            build_reports(0, action)[0]
        )
