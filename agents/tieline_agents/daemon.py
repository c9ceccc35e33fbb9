"""The agent's loop: observe, report, wait for the activation, act."""

import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tieline_agents.actor import Actor
from tieline_wire.bundle.manifest import read_manifest
from tieline_wire.common.address import Address, get_agent_http
from tieline_wire.protocol.messages import (
    ACTIVATION_DEADLINE_FRACTION,
    MODES,
    Activation,
    Hello,
    Observation,
    Reason,
    RefusedError,
)
from tieline_wire.service.bundle_registry import BundleRegistry
from tieline_wire.service.lifecycle import Service
from tieline_wire.service.recording import Recorder
from tieline_wire.transport.dealer import DealerClient
from tieline_wire.transport.keys import Key, get_agent_role, read_key
from tieline_wire.transport.sockets import poll_readable, yield_to_io_thread


class _PendingStep(NamedTuple):
    observation: Observation
    actor: Actor
    started_at: float

    @property
    def expires_at(self) -> float:
        return self.started_at + ACTIVATION_DEADLINE_FRACTION * self.observation.deadline


class Agent:
    def __init__(
        self,
        service: Service,
        registry: BundleRegistry[Actor],
        region: str,
        addresses: tuple[Address, Address],
        key: Key | None,
        record: Path | None,
    ) -> None:
        self._service, self._registry, self._region = service, registry, region
        self._simulator = DealerClient(service, "simulator", addresses[0], key, Observation)
        self._coordinator = DealerClient(service, "coordinator", addresses[1], key, Activation)
        self._recorder = Recorder(service, record)
        self._decisions = service.metrics.create_counters("decisions", "Steps answered, by mode.", "mode", MODES)
        self._last_observation: Observation | None = None
        self._pending_step: _PendingStep | None = None  # waiting for its activation

    def run(self) -> None:
        handlers = (self._coordinator, self._receive_from_coordinator), (self._simulator, self._receive_from_simulator)
        while True:
            now = time.monotonic()
            until = min(self._simulator.next_heartbeat_at, self._coordinator.next_heartbeat_at)
            if now >= until:
                self._send_heartbeats(now)
                continue
            if self._pending_step:
                until = min(until, self._pending_step.expires_at)
            readable = poll_readable([self._coordinator.socket, self._simulator.socket], until - now)
            for client, handler in handlers:
                if client.socket in readable:
                    try:
                        handler()
                    except RefusedError as error:
                        self._service.count_refusal(error)
            if self._pending_step and time.monotonic() >= self._pending_step.expires_at:
                self._coordinator.mark_down("missed a deadline: deciding by the local rule")
                self._send_action(self._pending_step)

    def _send_heartbeats(self, now: float) -> None:
        for client in (self._coordinator, self._simulator):
            if now >= client.next_heartbeat_at:
                self._service.tick()
                if client is self._coordinator and self._simulator.refusal_reason == "identity":
                    # Another agent operates this region, and must be the one that the coordinator accepts too.
                    client.skip_heartbeat(now)
                    continue
                client.send_heartbeat(Hello(self._region, self._registry.identities, self._coordinator.bundles), now)

    def _receive_from_coordinator(self) -> None:
        bundles = self._coordinator.bundles
        activation = self._coordinator.receive()
        if self._coordinator.bundles != bundles:
            self._simulator.next_heartbeat_at = 0.0  # the simulator needs this update to start or to swap bundles
        if activation is None:
            return
        step = self._pending_step
        if step is None or (activation.region, activation.step_key) != (self._region, step.observation.step_key):
            raise RefusedError("stale", f"an activation for step {activation.step}, which is not being decided")
        self._send_action(step, activation)

    def _receive_from_simulator(self) -> None:
        observation = self._simulator.receive()
        if observation is None:
            return
        started_at, previous = time.monotonic(), self._last_observation
        if previous and previous.episode == observation.episode and previous.step >= observation.step:
            reason: Reason = "repeated" if previous.step == observation.step else "stale"
            raise RefusedError(
                reason, f"the observation of step {observation.step}, after that of step {previous.step}"
            )
        step = _PendingStep(observation, self._registry[observation.bundle], started_at)
        report = step.actor.build_report(observation, self._coordinator.requests_proposals)
        self._registry.activate(observation.bundle)
        self._last_observation, self._pending_step = observation, step
        if not (observation.bundle in self._coordinator.bundles and self._coordinator.send(report)):
            self._send_action(step)

    def _send_action(self, step: _PendingStep, activation: Activation | None = None) -> None:
        action = step.actor.act(step.observation, activation)
        self._simulator.send(action)
        seconds = time.monotonic() - step.started_at
        self._recorder.record([step.observation, activation] if activation else [step.observation], [action])
        yield_to_io_thread()
        self._pending_step = None
        self._service.metrics.decision_seconds.observe(seconds)
        self._decisions[action.mode].inc()
        if activation is None:
            self._service.metrics.missed["coordinator"].inc()


def run_agent(
    bundle: Path,
    region: str,
    simulator: Address,
    coordinator: Address,
    key: Path | None,
    http: Address | None,
    record: Path | None,
    supervised: bool,
) -> None:
    manifest = read_manifest(bundle)
    region_index = manifest.regions.index(manifest.region(region))
    role = get_agent_role(region)
    role_key = read_key(key, role, manifest.region_names) if key else None
    with Service(role, http or get_agent_http(region_index), quiet=supervised) as service:
        registry = BundleRegistry(service, bundle, manifest, partial(Actor, region=region))
        agent = Agent(service, registry, region, (simulator, coordinator), role_key, record)
        service.notify_ready(supervised=supervised)
        agent.run()
