from dataclasses import replace
from itertools import product

import msgspec
import numpy as np
import pytest

from tieline_sim.cases.loading import load_case
from tieline_sim.model.actions import ActionSpace
from tieline_sim.model.observations import ObservationSpec
from tieline_sim.planning.beam_search import search_joint_actions
from tieline_sim.planning.shield import Shield
from tieline_sim.powerflow.twin import Twin
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.one_step import OneStepSimulator
from tieline_sim.simulation.single_episode import Simulation
from tieline_wire.bundle.manifest import read_manifest
from tieline_wire.common.errors import UserError


@pytest.mark.parametrize(("name", "stress"), [("bus14", 1.15), ("bus36", 1.2)])
def test_one_step_simulator_predicts_the_next_step_for_constant_injections(name, stress):
    case, rng = load_case(name), np.random.default_rng(0)
    scenario, one_step = load_scenarios(case, None)[0], OneStepSimulator(case, 1)
    actions, simulation = ActionSpace.build(case.grid).actions, Simulation(case, Twin(case.grid))
    trips = blackouts = 0
    clock = ObservationSpec(case.grid).slices["clock"]
    for row in scenario.rows[100:260:8].copy():
        row[: -case.grid.gens] *= stress
        simulation.reset(replace(scenario, rows=np.tile(row, (30, 1))))
        while not simulation.done:
            switchings = actions[rng.integers(len(actions), size=1) * (rng.random() < 0.4)]
            predicted, blackout = one_step.simulate_step(simulation.observe()[None], switchings[None])
            simulation.step(switchings.tolist())
            assert blackout[0] == simulation.blackout
            if not simulation.blackout:
                actual, expected = (np.delete(each, clock) for each in (predicted[0], simulation.observe()))
                np.testing.assert_allclose(actual, expected, atol=2e-3, rtol=1e-4)
        trips, blackouts = trips + simulation.trips, blackouts + simulation.blackout
    assert trips > 0
    assert blackouts > 0


def test_shield_rejects_actions_that_cause_a_blackout(bundle):
    case, manifest = load_case("bus14"), read_manifest(bundle)
    shield, one_step = Shield(bundle, manifest, case), OneStepSimulator(case, 1)
    simulation = Simulation(case, Twin(case.grid))
    simulation.reset(load_scenarios(case, None)[0])
    observation = simulation.observe()
    reports = [observation[ObservationSpec(case.grid, region.substations).index] for region in manifest.regions]

    def causes_blackout(actions):
        switchings = [region.switching(action) for region, action in zip(manifest.regions, actions, strict=True)]
        return one_step.simulate_step(observation[None], np.array([switchings]))[1][0]

    blackout_actions = [action for action in range(manifest.regions[0].action_count) if causes_blackout([action, 0, 0])]
    assert blackout_actions
    for action in blackout_actions:
        proposals = [[action, *blackout_actions[:2]], [0, 2], [0]]
        granted = shield.select_actions(reports, proposals, np.array([action, 0, 0]))
        assert not causes_blackout(granted)
        assert all(action == 0 or action in proposed for action, proposed in zip(granted, proposals, strict=True))


@pytest.mark.parametrize("seed", range(10))
def test_beam_search_finds_the_optimum_of_additive_costs(seed):
    rng = np.random.default_rng(seed)
    action_costs = rng.normal(size=(5, 9)) * (np.arange(9) > 0)
    proposals = [rng.choice(9, 4, replace=False).tolist() for _ in action_costs]

    def compute_costs(candidates):
        return action_costs[np.arange(5), candidates].sum(axis=1)

    all_candidates = np.array(
        [joint for joint in product(*([0, *proposed] for proposed in proposals)) if 0 < np.count_nonzero(joint) <= 3]
    )
    selected = search_joint_actions(proposals, compute_costs, 6)
    assert compute_costs(selected)[0] == pytest.approx(compute_costs(all_candidates).min())
    assert len(np.unique(selected, axis=0)) == 6
    assert all(list(joint) in all_candidates.tolist() for joint in selected)


def test_beam_search_returns_no_candidates_for_no_op_proposals():
    assert search_joint_actions([[0], [0]], lambda candidates: candidates.sum(axis=1), 6).shape == (0, 2)


def test_shield_overrides_only_a_persistent_overload_and_only_beyond_trust(bundle):
    case, manifest = load_case("bus14"), read_manifest(bundle)
    zero_trust, high_trust = (
        Shield(bundle, msgspec.structs.replace(manifest, trust=trust), case) for trust in (0, 100)
    )
    simulation, one_step = Simulation(case, Twin(case.grid)), OneStepSimulator(case, 1)
    loading, no_op = ObservationSpec(case.grid).slices["loading"], np.zeros(3, np.int64)
    all_actions = [range(region.action_count) for region in manifest.regions]

    def select_actions(shield):
        reports = [
            simulation.observe()[ObservationSpec(case.grid, region.substations).index] for region in manifest.regions
        ]
        return shield.select_actions(reports, all_actions, no_op)

    simulation.reset(load_scenarios(case, None)[0])
    while simulation.loading.max() < 1:
        assert simulation.loading.max() < 0.9 or not select_actions(zero_trust).any()
        simulation.step([])
    assert not select_actions(high_trust).any()
    switchings = [
        region.switching(action) for region, action in zip(manifest.regions, select_actions(zero_trust), strict=True)
    ]
    assert one_step.simulate_step(simulation.observe()[None], np.array([switchings]))[0][0, loading].max() < 1


def test_shield_acts_preventively_only_for_a_threatened_line(bundle):
    case, manifest = load_case("bus14"), read_manifest(bundle)
    simulation, twin, no_op = Simulation(case, Twin(case.grid)), Twin(case.grid), np.zeros(3, np.int64)
    simulation.reset(load_scenarios(case, None)[0])
    splits = ActionSpace.build(case.grid, [1]).actions[2:]
    state = [ObservationSpec(case.grid).slices[name] for name in ("row", "busbar", "closed")]
    peaks = twin.screen(*(simulation.observe()[block] for block in state), splits[:, None]).max(axis=1)
    simulation.step([splits[peaks.argmin()].tolist()])  # uncongested, but not N-1 secure
    observation = simulation.observe()
    current = [observation[block] for block in state]
    reports = [observation[ObservationSpec(case.grid, region.substations).index] for region in manifest.regions]
    all_actions = [range(region.action_count) for region in manifest.regions]
    assert not Shield(bundle, manifest, case).select_actions(reports, all_actions, no_op).any()

    preventive_count = 0
    for line, baseline_peak in enumerate(twin.contingencies(*current).max(axis=1)):
        shield = Shield(bundle, msgspec.structs.replace(manifest, threatened=(line,)), case)
        if (granted := shield.select_actions(reports, all_actions, no_op)).any():
            switchings = [region.switching(action) for region, action in zip(manifest.regions, granted, strict=True)]
            intact_peak, outage_peak = twin.screen(*current, np.array([switchings] * 2), [-1, line]).max(axis=1)
            assert intact_peak < 0.93 and baseline_peak > 1 and outage_peak < baseline_peak
            preventive_count += 1
    assert preventive_count
    with pytest.raises(UserError, match="threatened line"):
        Shield(bundle, msgspec.structs.replace(manifest, threatened=(case.grid.lines,)), case)


@pytest.mark.parametrize(("steps", "is_line_out", "overrides"), [(0, False, False), (1, False, True), (0, True, True)])
def test_shield_tolerates_the_first_overloaded_step_of_an_intact_grid(bundle, steps, is_line_out, overrides):
    case, manifest = load_case("bus14"), msgspec.structs.replace(read_manifest(bundle), trust=0)
    simulation, slices = Simulation(case, Twin(case.grid)), ObservationSpec(case.grid).slices
    simulation.reset(load_scenarios(case, None)[0])
    while simulation.loading.max() < 1:
        simulation.step([])
    observation = simulation.observe()
    observation[slices["overloaded"]] *= steps
    if is_line_out:
        least_loaded = simulation.loading.argmin()
        observation[slices["closed"]][least_loaded], observation[slices["wait"]][least_loaded] = 0, 5
    reports = [observation[ObservationSpec(case.grid, region.substations).index] for region in manifest.regions]
    all_actions = [range(region.action_count) for region in manifest.regions]
    assert Shield(bundle, manifest, case).select_actions(reports, all_actions, np.zeros(3, np.int64)).any() == overrides
