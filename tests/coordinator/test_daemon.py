"""A real coordinator, over CURVE, with scripted agents."""

import itertools
import shutil
import signal
from contextlib import ExitStack

import numpy as np
import pytest
import zmq

from tests.support.fixtures import make_bundle
from tests.support.harness import (
    ScriptedAgent,
    assert_refuses,
    build_uncongested_observation,
    get_metric,
    get_samples,
    get_step_key,
    pack_values,
    start_daemon,
    wait_until,
)
from tieline_wire.bundle.manifest import read_manifest
from tieline_wire.transport.keys import generate_keys, write_key

MESSAGES = {"r0": 1.0, "r1": 10.0, "r2": 100.0}


class Harness:
    def __init__(self, stack, messaging_bundle, manifest, directory):
        self.manifest, self.bundle, self.steps = manifest, manifest.identity, itertools.count(1)
        self.keys = generate_keys(manifest.region_names)
        write_key(self.keys["coordinator"], directory / "key.json")
        self.daemon = start_daemon(
            stack, "coordinator", "run", messaging_bundle, listen="127.0.0.1:0", key=directory / "key.json"
        )
        self.agents = {name: self.connect(stack, self.keys[f"agent-{name}"].secret) for name in MESSAGES}

    def connect(self, stack, secret):
        return ScriptedAgent(stack, self.daemon.listen, secret, self.keys["agent-r0"].peers["coordinator"])

    def send_heartbeats(self):
        for name, agent in self.agents.items():
            agent.send_hello(name, self.bundle)
            assert agent.receive_expected("welcome")["bundles"] == [self.bundle]

    def send_report(self, name, step, loading=0.1, **overrides):
        fields = {"region": name, "bundle": self.bundle, "episode": "e", "step": step, "deadline": 3600}
        fields |= {
            "values": pack_values(build_uncongested_observation(self.manifest.region(name), loading)),
            "message": pack_values([MESSAGES[name]] * 4),
        }
        self.agents[name].send("report", **fields | overrides)

    def run_round(self, names=MESSAGES, **fields):
        step = next(self.steps)
        for name in names:
            self.send_report(name, step, **fields)
        activations = {name: self.agents[name].receive_expected("activation") for name in names}
        assert {(item["region"], item["step"]) for item in activations.values()} == {(name, step) for name in names}
        return activations

    def assert_round_succeeds(self):
        modes = [activation["mode"] for activation in self.run_round(loading=0.9).values()]
        assert sorted(modes) == ["active", "inactive", "inactive"]


@pytest.fixture(scope="module")
def shared_harness(module_stack, messaging_bundle, manifest, tmp_path_factory):
    return Harness(module_stack, messaging_bundle, manifest, tmp_path_factory.mktemp("keys"))


@pytest.fixture
def harness(shared_harness):
    shared_harness.send_heartbeats()
    return shared_harness


def test_no_region_is_activated_below_the_gate_threshold(harness):
    assert {item["mode"] for item in harness.run_round(loading=0.79).values()} == {"inactive"}


def test_only_the_active_agent_receives_messages(harness):
    before = get_metric(harness.daemon, "activations_total")
    activations = harness.run_round(loading=0.9)
    (active,) = [name for name, item in activations.items() if item["mode"] == "active"]
    heard = {name: item["heard"] for name, item in activations.items()}
    assert heard == dict.fromkeys(MESSAGES, b"") | {active: pack_values([111 - MESSAGES[active]] * 4)}
    harness.send_heartbeats()  # the reply follows the round's metric updates
    assert get_metric(harness.daemon, "activations_total") == before + 1


def test_unresponsive_agent_causes_one_timeout(harness):
    harness.run_round(["r0", "r1"], deadline=0.3)
    harness.send_heartbeats()  # as from an agent that reaches the coordinator but not the simulator
    activations = harness.run_round(["r0", "r1"], loading=0.9)
    (active,) = [item for item in activations.values() if item["mode"] == "active"]
    assert active["heard"] == pack_values([11 - MESSAGES[active["region"]]] * 4)
    assert get_metric(harness.daemon, "peer_up", peer="r2") == 0

    assert_refuses(harness.daemon, "stale", lambda: harness.send_report("r2", active["step"]))
    late_activation = harness.agents["r2"].receive_expected("activation")
    assert (get_step_key(late_activation), late_activation["mode"]) == (
        get_step_key(active) | {"region": "r2"},
        "local",
    )
    harness.assert_round_succeeds()


def test_report_for_another_step_does_not_displace_the_round(harness):
    step = next(harness.steps)
    harness.send_report("r0", step)
    harness.send_report("r1", step + 1_000_000)
    harness.send_heartbeats()
    harness.send_report("r1", step)
    harness.send_report("r2", step)
    assert [agent.receive_expected("activation")["step"] for agent in harness.agents.values()] == [step] * 3


@pytest.mark.parametrize(
    ("reason", "overrides"),
    [
        ("measurement", {"loading": np.nan}),
        ("measurement", {"loading": 40}),
        ("measurement", {"values": b"1234"}),
        ("measurement", {"message": b""}),
        ("oversized", {"values": bytes(1 << 20)}),
        ("malformed", {"values": "text"}),
        ("malformed", {"surprise": 1}),
        ("bundle", {"bundle": "another"}),
        ("version", {"version": 0}),
        ("identity", {"region": "atlantis"}),
    ],
)
def test_invalid_report_is_counted_and_ignored(harness, reason, overrides):
    assert_refuses(harness.daemon, reason, lambda: harness.send_report("r0", next(harness.steps), **overrides))
    harness.assert_round_succeeds()


@pytest.mark.parametrize("frames", [[b""], [b"\xc1"], [b"two", b"frames"], [b"\x91" * 100_000]], ids=len)
def test_malformed_frames_are_counted(harness, frames):
    assert_refuses(harness.daemon, "malformed", lambda: harness.agents["r0"].send_frames(*frames))
    harness.assert_round_succeeds()


def test_duplicate_report_is_counted(harness):
    step = harness.run_round()["r0"]["step"]
    assert_refuses(harness.daemon, "repeated", lambda: harness.send_report("r0", step))
    harness.assert_round_succeeds()


def test_bundle_or_version_mismatch_gets_a_refusal(harness):
    harness.agents["r0"].send_hello("r0", "another")
    assert harness.bundle in harness.agents["r0"].receive_expected("refusal")["detail"]
    harness.agents["r0"].send_hello("r0", harness.bundle, version=2)
    assert harness.agents["r0"].receive_expected("refusal")["reason"] == "version"


def test_second_connection_takes_a_region_only_after_the_first_times_out(harness, stack):
    second = harness.connect(stack, harness.keys["agent-r0"].secret)
    harness.send_heartbeats()
    assert_refuses(harness.daemon, "identity", lambda: second.send_hello("r0", harness.bundle))
    assert "r0 already has an agent" in second.receive_expected("refusal")["detail"]
    harness.assert_round_succeeds()

    wait_until(lambda: get_metric(harness.daemon, "peer_up", peer="r0") == 0)
    second.send_hello("r0", harness.bundle)
    assert second.receive()["type"] == "welcome"
    wait_until(lambda: get_metric(harness.daemon, "peer_up", peer="r0") == 0)  # for the tests that follow


def test_key_is_valid_only_for_its_region(harness):
    assert_refuses(harness.daemon, "identity", lambda: harness.agents["r0"].send_hello("r1", harness.bundle))
    assert_refuses(harness.daemon, "identity", lambda: harness.send_report("r0", next(harness.steps), region="r1"))
    harness.assert_round_succeeds()


@pytest.mark.parametrize("kind", ["none", "unknown", "the simulator's", "another set"])
def test_handshake_fails_without_an_agent_key(harness, stack, kind):
    def connect_client():
        if kind == "another set":
            other = generate_keys(["r0"])["agent-r0"]
            client = ScriptedAgent(stack, harness.daemon.listen, other.secret, other.peers["coordinator"])
        else:
            secrets = {"unknown": zmq.curve_keypair()[1].decode(), "the simulator's": harness.keys["simulator"].secret}
            client = harness.connect(stack, secrets.get(kind))
        clients.append(client)
        return get_metric(harness.daemon, "refused_messages_total", reason="handshake") > previous_count

    clients, previous_count = [], get_metric(harness.daemon, "refused_messages_total", reason="handshake")
    # Retry, as an agent does: a client that detects the mismatch first closes before the server reads its greeting.
    wait_until(connect_client)
    assert not any(client.socket.poll(0) for client in clients)
    harness.assert_round_succeeds()


def test_a_new_bundle_is_welcomed_only_once_the_agent_has_announced_it(bus14, tmp_path):
    """A welcome triggers the swap, so by then the coordinator must already wait for that agent's reports."""
    directory, new = make_bundle(tmp_path / "bundle", bus14), make_bundle(tmp_path / "new", bus14, seed=1)
    with ExitStack() as stack:
        harness, identity = Harness(stack, directory, read_manifest(directory), tmp_path), read_manifest(new).identity
        shutil.copytree(new, directory, dirs_exist_ok=True)
        harness.daemon.process.send_signal(signal.SIGHUP)
        wait_until(
            lambda: any(item.labels["state"] == "staged" for item in get_samples(harness.daemon, "tieline_bundle_info"))
        )
        harness.send_heartbeats()
        harness.agents["r0"].send("hello", region="r0", bundles=[harness.bundle, identity], coordinator_bundles=[])
        assert harness.agents["r0"].receive_expected("welcome")["bundles"] == [harness.bundle, identity]
