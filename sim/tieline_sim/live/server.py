"""The simulator daemon: it plays scenarios on pandapower, with the actions that the agents send."""

import itertools
import logging
import secrets
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tieline_sim.cases.bundle_case import load_bundle_case
from tieline_sim.common.inputs import wrap_read_errors
from tieline_sim.live.exchange import StepExchange
from tieline_sim.live.monitor import LiveMonitor
from tieline_sim.live.region_index import build_region_indices
from tieline_sim.model.actions import NO_OP
from tieline_sim.model.case import LOCAL_SOURCE, Case
from tieline_sim.model.scenario import Scenario
from tieline_sim.powerflow.pandapower_engine import PandapowerEngine
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.metrics import EpisodeResult, summarise_episodes
from tieline_sim.simulation.single_episode import Simulation
from tieline_sim.simulation.vector_simulator import run_do_nothing
from tieline_wire.bundle.manifest import CASE_DIRECTORY, Manifest, read_manifest
from tieline_wire.common.address import Address
from tieline_wire.protocol.messages import Action
from tieline_wire.service.bundle_registry import BundleRegistry
from tieline_wire.service.lifecycle import Service
from tieline_wire.service.recording import Recorder
from tieline_wire.transport.keys import Key, read_key
from tieline_wire.transport.router import RouterServer

log = logging.getLogger(__name__)
_DEFAULT_DEADLINE_SECONDS = 2.0


@dataclass(frozen=True)
class PlaybackOptions:
    """The options that `sim serve` and `sim up` share."""

    bundle: Path
    case: str | None
    scenarios: Path | None
    limit: int | None
    max_steps: int | None
    opponent: bool
    seed: int
    interval: float | None
    deadline: float | None
    record: Path | None


def _load_playback_scenarios(case: Case, playback: PlaybackOptions) -> list[Scenario]:
    if playback.scenarios is None and case.source == LOCAL_SOURCE:
        log.warning("a bundle does not store the path of its case's time series: give --scenarios DIR to play them")
        case = replace(case, source=None)
    return load_scenarios(case, playback.scenarios, playback.limit)


class SimulatorServer:
    def __init__(
        self, service: Service, playback: PlaybackOptions, manifest: Manifest, listen: Address, key: Key | None
    ) -> None:
        case = load_bundle_case(playback.bundle, manifest, playback.case)
        registry = BundleRegistry(service, playback.bundle, manifest, partial(build_region_indices, case=case))
        router = RouterServer(service, registry, listen, key, Action)
        scenarios = _load_playback_scenarios(case, playback)
        self.trained_on = [scenario.name for scenario in scenarios if scenario.digest in manifest.trained_on]
        if playback.max_steps:
            scenarios = [replace(scenario, rows=scenario.rows[: playback.max_steps + 1]) for scenario in scenarios]
        self.scenarios = scenarios
        self.address = router.address

        self._interval = playback.interval or 0.0
        deadline = playback.deadline or min(_DEFAULT_DEADLINE_SECONDS, playback.interval or _DEFAULT_DEADLINE_SECONDS)
        self.exchange = StepExchange(service, registry, router, Recorder(service, playback.record), deadline)
        self._monitor = LiveMonitor(service, case, registry)
        with wrap_read_errors(playback.case or playback.bundle / CASE_DIRECTORY, "case"):
            engine = PandapowerEngine(case)  # pandapower refuses a network saved by a newer version
        self._simulation = Simulation(case, engine, playback.seed if playback.opponent else None)
        # A random prefix, so that no message from an earlier simulator process matches a new step.
        run_id = secrets.token_hex(6)
        self._episode_names = (f"{run_id}-{index}" for index in itertools.count())
        self._next_step_at = 0.0
        self._warm_up()

    def play_scenarios(self) -> dict[str, Any]:
        """Play each scenario once, and summarise."""
        started_at = time.perf_counter()
        episodes = [self.play_episode(scenario) for scenario in self.scenarios]
        return summarise_episodes(episodes, time.perf_counter() - started_at) | {
            "trained_on": self.trained_on,
            "missed_deadlines": self.exchange.missed_counts,
            "local_decisions": self.exchange.local_counts,
            "latency_ms": self.exchange.compute_latency_ms(),
        }

    def play_episode(self, scenario: Scenario) -> EpisodeResult:
        simulation, exchange, name = self._simulation, self.exchange, next(self._episode_names)
        simulation.reset(scenario)
        self._monitor.record_state(scenario, simulation, {})
        while not simulation.done:
            exchange.serve_until(self._next_step_at)
            now = time.monotonic()
            # Keep a fixed period, but do not catch up on the steps missed during a long stall.
            self._next_step_at = self._interval + (
                self._next_step_at if now - self._next_step_at < self._interval else now
            )
            actions = exchange.decide(name, simulation.step_index, simulation.observe())
            simulation.step([exchange.decode_action(action) for action in actions.values() if action.action])
            self._monitor.record_state(scenario, simulation, actions)
        episode = simulation.get_result()
        outcome = "a blackout" if episode.blackout else "completed"
        log.info("scenario %s: %s at step %d of %d", episode.name, outcome, episode.steps, episode.horizon)
        return episode

    def run_do_nothing_baseline(self) -> dict[str, Any]:
        """Run the same scenarios and outages on the twin without any action."""
        started_at = time.perf_counter()
        episodes = run_do_nothing(self._simulation.case, self.scenarios, self._simulation.opponent_seed)
        return summarise_episodes(episodes, time.perf_counter() - started_at)

    def _warm_up(self) -> None:
        """Compile or load every kernel now, rather than in the first step that needs it."""
        self._simulation.reset(self.scenarios[0])
        self._simulation.observe()
        if not self._simulation.done:
            self._simulation.step([NO_OP])


def run_server(
    playback: PlaybackOptions,
    listen: Address,
    key: Path | None,
    http: Address,
    wait: float,
    loop: bool,
    supervised: bool,
) -> dict[str, Any] | None:
    """Return the result, or None if the simulator was stopped before it finished."""
    manifest = read_manifest(playback.bundle)
    role_key = read_key(key, "simulator", manifest.region_names) if key else None
    with Service("simulator", http, quiet=supervised) as service:
        simulator = SimulatorServer(service, playback, manifest, listen, role_key)
        service.notify_ready(simulator.address, supervised)
        log.info("live page at http://%s/", service.web.address)
        simulator.exchange.wait_for_peers(wait)
        while loop:
            for scenario in simulator.scenarios:
                simulator.exchange.serve_until(0)  # handles signals even if every scenario blacks out at its first row
                simulator.play_episode(scenario)
        return simulator.play_scenarios()
    return None
