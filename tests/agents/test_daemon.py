"""A real agent between a scripted simulator and a scripted coordinator."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from tests.support.harness import (
    ScriptedServer,
    assert_refuses,
    build_uncongested_observation,
    get_metric,
    get_step_key,
    pack_values,
    start_daemon,
)
from tieline_wire.bundle.inference import RegionModel

RECEIVED_MESSAGE = np.float32([1, -2, 3, 0.5])


class Harness:
    def __init__(self, stack, messaging_bundle, manifest):
        self.simulator, self.coordinator = ScriptedServer(stack), ScriptedServer(stack)
        addresses = {"simulator": self.simulator.address, "coordinator": self.coordinator.address}
        self.agent = start_daemon(stack, "agent", "run", messaging_bundle, region="r1", **addresses)
        self.model = RegionModel(messaging_bundle, manifest, "r1")
        self.bundle, self.steps = manifest.identity, itertools.count(1)
        loadings = np.linspace(0.8, 1.2, 50)
        self.congested_values = next(
            item
            for item in (build_uncongested_observation(self.model.region, x) for x in loadings)
            if self.get_best_action(item)
        )
        self.connect()

    def get_best_action(self, values, heard=None):
        return self.model.compute_scores(values[None], None if heard is None else heard[None]).argmax()

    def connect(self):
        while self.simulator.socket.poll(0):
            self.simulator.receive()
        self.coordinator.receive_expected("hello")
        self.coordinator.send("welcome", bundles=[self.bundle])
        while not self.simulator.receive_expected("hello")["coordinator_bundles"]:
            pass

    def send_observation(self, values=None, **overrides):
        step_key = {"region": "r1", "bundle": self.bundle, "episode": "e", "step": next(self.steps)}
        values = self.congested_values if values is None else values
        self.simulator.send("observation", **step_key | {"deadline": 60.0, "values": pack_values(values)} | overrides)
        return step_key

    def complete_step(self, step_key, mode="inactive", heard=b""):
        assert get_step_key(self.coordinator.receive_expected("report")) == step_key
        self.coordinator.send("activation", **step_key, mode=mode, heard=heard)
        action = self.simulator.receive_expected("action")
        assert (get_step_key(action), action["mode"]) == (step_key, mode)
        return action["action"]


@pytest.fixture(scope="module")
def harness(module_stack, messaging_bundle, manifest):
    return Harness(module_stack, messaging_bundle, manifest)


def test_acts_only_when_activated_and_uses_the_received_message(harness):
    assert harness.complete_step(harness.send_observation(), "inactive") == 0
    heard = next(
        k * RECEIVED_MESSAGE
        for k in range(1, 50)
        if harness.get_best_action(harness.congested_values, k * RECEIVED_MESSAGE)
        != harness.get_best_action(harness.congested_values)
    )
    assert harness.complete_step(harness.send_observation(), "active", pack_values(heard)) == harness.get_best_action(
        harness.congested_values, heard
    )


def test_local_mode_acts_below_the_gate_threshold(harness):
    uncongested_values = next(
        item
        for item in (build_uncongested_observation(harness.model.region, x) for x in np.linspace(0.79, 0, 50))
        if harness.get_best_action(item)
    )
    assert harness.complete_step(harness.send_observation(uncongested_values), "local") == harness.get_best_action(
        uncongested_values
    )


def test_unresponsive_coordinator_causes_one_timeout(harness):
    harness.send_observation(deadline=0.15)
    harness.coordinator.receive_expected("report")
    assert harness.simulator.receive_expected("action")["mode"] == "local"
    harness.send_observation(deadline=3600)  # the test would time out if the agent waited
    action = harness.simulator.receive_expected("action")
    assert (action["mode"], action["action"]) == ("local", harness.get_best_action(harness.congested_values))
    assert get_metric(harness.agent, "peer_up", peer="coordinator") == 0
    assert get_metric(harness.agent, "missed_deadlines_total", peer="coordinator") == 2
    harness.connect()
    assert harness.complete_step(harness.send_observation()) == 0


@pytest.mark.parametrize(
    ("reason", "overrides"),
    [
        ("measurement", lambda harness: {"values": harness.congested_values * np.nan}),
        ("measurement", lambda harness: {"values": harness.congested_values + np.inf}),
        ("measurement", lambda harness: {"values": harness.congested_values[1:]}),
        ("measurement", lambda harness: {"values": harness.congested_values * 100}),
        ("oversized", lambda harness: {"values": np.zeros(300_000)}),
        ("bundle", lambda harness: {"bundle": "another"}),
        ("version", lambda harness: {"version": 2}),
        ("identity", lambda harness: {"region": "r0"}),
        ("malformed", lambda harness: {"deadline": float("nan")}),
        ("stale", lambda harness: {"step": 0}),
    ],
)
def test_invalid_observation_is_counted_and_not_answered(harness, reason, overrides):
    harness.complete_step(harness.send_observation())
    assert_refuses(harness.agent, reason, lambda: harness.send_observation(**overrides(harness)))
    harness.complete_step(harness.send_observation())


def test_duplicate_observation_is_answered_once(harness):
    step_key = harness.send_observation()
    harness.complete_step(step_key)
    assert_refuses(harness.agent, "repeated", lambda: harness.send_observation(step=step_key["step"]))
    harness.complete_step(harness.send_observation())


@pytest.mark.parametrize(
    ("reason", "overrides"),
    [
        ("stale", {"step": 0}),
        ("stale", {"episode": "old"}),
        ("measurement", {"heard": pack_values(RECEIVED_MESSAGE * np.nan)}),
        ("action", {"grant": 3}),
    ],
)
def test_invalid_activation_is_ignored(harness, reason, overrides):
    step_key = harness.send_observation()
    activation = step_key | {"mode": "active", "heard": pack_values(RECEIVED_MESSAGE)} | overrides
    assert harness.coordinator.receive_expected("report")
    assert_refuses(harness.agent, reason, lambda: harness.coordinator.send("activation", **activation))
    harness.coordinator.send("activation", **step_key, mode="inactive")
    assert harness.simulator.receive_expected("action")["mode"] == "inactive"


def test_loads_no_training_or_simulation_library(harness):
    memory_maps = Path(f"/proc/{harness.agent.process.pid}/maps").read_text()
    assert "onnxruntime" in memory_maps
    assert not [name for name in ("torch", "pandas", "numba") if f"/{name}/" in memory_maps]


def test_reconnects_after_an_oversized_message(harness):
    old_routing_id = harness.simulator.routing_id
    harness.simulator.send_frames(bytes(3 << 20))
    while harness.simulator.receive_expected("hello") and harness.simulator.routing_id == old_routing_id:
        pass
    harness.complete_step(harness.send_observation())


def test_agent_refused_as_a_duplicate_releases_the_coordinator(harness):
    harness.simulator.send("refusal", reason="identity", detail="r1 already has an agent")
    while harness.simulator.receive_expected("hello")["coordinator_bundles"]:
        pass
    while harness.coordinator.socket.poll(0):
        harness.coordinator.receive()
    assert not harness.coordinator.socket.poll(1200)  # two heartbeat periods
    harness.simulator.send("welcome", bundles=[harness.bundle])
    harness.connect()
    harness.complete_step(harness.send_observation())
