"""A real simulator in lock step, with scripted agents."""

import json
import time

import numpy as np
import pytest

from tests.support.harness import (
    ScriptedAgent,
    assert_refuses,
    fetch_page,
    get_metric,
    get_step_key,
    start_daemon,
    wait_until,
)
from tieline_sim.model.observations import ObservationSpec
from tieline_sim.powerflow.twin import Twin
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.single_episode import Simulation

DEADLINE_SECONDS = 3
SPLIT, MERGE = 2, 1  # action indices in the catalogues of `make_bundle`


class Harness:
    def __init__(self, stack, messaging_bundle, manifest):
        self.daemon = start_daemon(
            stack, "sim", "serve", messaging_bundle, listen="127.0.0.1:0", deadline=DEADLINE_SECONDS
        )
        self.agents = {name: ScriptedAgent(stack, self.daemon.listen) for name in manifest.region_names}
        for name, agent in self.agents.items():
            agent.send_hello(name, manifest.identity)
        self.first_observations = self.observations = {
            name: agent.receive_expected("observation") for name, agent in self.agents.items()
        }

    def send_action(self, name, action=0, **overrides):
        self.agents[name].send(
            "action", **get_step_key(self.observations[name]) | {"mode": "active", "action": action} | overrides
        )

    def step(self, names=("r0", "r1", "r2"), **actions):
        """Answer for these regions, and return the substations that are then split."""
        for name in names:
            self.send_action(name, actions.get(name, 0))
        self.observations = {name: self.agents[name].receive_expected("observation") for name in self.observations}
        return self.fetch_state()["split"]

    def fetch_state(self):
        return json.loads(fetch_page(self.daemon.http, "/state.json"))


@pytest.fixture(scope="module")
def harness(module_stack, messaging_bundle, manifest):
    return Harness(module_stack, messaging_bundle, manifest)


def test_agent_receives_only_its_regions_observation(harness, bus14):
    simulation = Simulation(bus14, Twin(bus14.grid))
    simulation.reset(load_scenarios(bus14, None, 1)[0])
    grid, row = bus14.grid, load_scenarios(bus14, None, 1)[0].rows[0]
    for name, message in harness.first_observations.items():
        assert message.keys() == {"type", "region", "bundle", "episode", "step", "deadline", "values"}
        values, substations = np.frombuffer(message["values"], "<f4"), bus14.regions[name]
        np.testing.assert_allclose(values, simulation.observe()[ObservationSpec(grid, substations).index], atol=2e-3)

        def is_sent(measurements, values=values):
            return np.isclose(values[:, None], measurements, rtol=2e-5, atol=0).any(axis=0)

        is_incident = np.isin(grid.line_origin, substations) | np.isin(grid.line_extremity, substations)
        assert (is_sent(simulation.loading) == is_incident).all()
        assert (is_sent(row[grid.row_slices["load_p"]]) == np.isin(grid.load_substation, substations)).all()


def test_an_action_switches_its_regions_substation(harness, manifest):
    assert harness.step(r2=SPLIT) == [manifest.region("r2").catalogue_substation[SPLIT]]
    assert harness.step(r2=MERGE) == []
    assert get_metric(harness.daemon, "interventions_total") == 2


@pytest.mark.parametrize(
    ("reason", "overrides"),
    [
        ("action", {"action": 3}),
        ("action", {"action": -1}),
        ("action", {"mode": "inactive"}),
        ("stale", {"step": 1_000_000}),
        ("stale", {"episode": "of an earlier simulator"}),
        ("bundle", {"bundle": "another"}),
        ("version", {"version": 2}),
        ("malformed", {"action": 2.0}),
    ],
)
def test_invalid_action_is_counted_and_not_applied(harness, reason, overrides):
    assert_refuses(harness.daemon, reason, lambda: harness.send_action("r2", **{"action": SPLIT} | overrides))
    assert harness.step() == []


def test_a_second_action_for_a_step_is_not_applied(harness):
    harness.send_action("r2", 0)
    assert_refuses(harness.daemon, "repeated", lambda: harness.send_action("r2", SPLIT))
    assert harness.step(["r0", "r1"]) == []


def test_missed_deadline_affects_only_the_late_region(harness):
    late_observation = harness.observations.pop("r2")
    harness.step(["r0", "r1"])
    harness.step(["r0", "r1"])
    assert harness.observations["r0"]["step"] == late_observation["step"] + 2
    assert get_metric(harness.daemon, "missed_deadlines_total", peer="r2") == 2
    assert get_metric(harness.daemon, "peer_up", peer="r2") == 0
    assert harness.fetch_state()["modes"] == ["active", "active", "missing"]

    harness.observations["r2"] = late_observation
    assert_refuses(harness.daemon, "stale", lambda: harness.send_action("r2", SPLIT))
    assert harness.step(["r0", "r1"]) == []
    assert harness.observations["r2"]["step"] == late_observation["step"] + 3
    assert wait_until(lambda: get_metric(harness.daemon, "peer_up", peer="r2"))


def test_agent_that_sends_heartbeats_but_no_actions_is_waited_for_once(harness, manifest):
    del harness.observations["r2"]
    harness.step(["r0", "r1"])
    for _ in range(3):
        harness.agents["r2"].send_hello("r2", manifest.identity)
        harness.agents["r2"].receive_expected("welcome")
        started_at = time.monotonic()
        harness.step(["r0", "r1"])
        probe = harness.agents["r2"].receive_expected("observation")
        harness.step(["r0", "r1"])
        assert time.monotonic() - started_at < DEADLINE_SECONDS
    assert get_metric(harness.daemon, "peer_up", peer="r2") == 0

    harness.observations["r2"] = probe
    assert_refuses(harness.daemon, "stale", lambda: harness.send_action("r2"))
    harness.step(["r0", "r1"])
    assert harness.step(r2=SPLIT) == [manifest.region("r2").catalogue_substation[SPLIT]]
