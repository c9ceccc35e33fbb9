"""The simulator's side of a step: send each region its observation, and collect actions until the deadline."""

import logging
import time

import numpy as np

from tieline_sim.live.region_index import RegionIndex
from tieline_wire.protocol.messages import Action, Observation, RefusedError, pack_vector
from tieline_wire.service.bundle_registry import BundleRegistry
from tieline_wire.service.lifecycle import Service
from tieline_wire.service.recording import Recorder
from tieline_wire.transport.router import RouterServer

log = logging.getLogger(__name__)
_LATENCY_WINDOW_STEPS = 1 << 15  # the most recent steps, for the percentiles in the result


class StepExchange:
    def __init__(
        self,
        service: Service,
        registry: BundleRegistry[dict[str, RegionIndex]],
        router: RouterServer[Action],
        recorder: Recorder,
        deadline: float,
    ) -> None:
        self.registry, self.router = registry, router
        self._metrics, self._recorder, self._deadline = service.metrics, recorder, deadline
        self._sent_observations: dict[str, Observation] = {}
        self._actions: dict[str, Action] = {}
        self._is_collecting = False
        self._latencies = np.full(_LATENCY_WINDOW_STEPS, np.nan)
        self._latency_count = 0
        self.missed_counts = dict.fromkeys(router.peers, 0)
        self.local_counts = dict.fromkeys(router.peers, 0)

    def wait_for_peers(self, seconds: float) -> None:
        self.router.serve(
            time.monotonic() + seconds,
            self._handle_action,
            lambda: not self._find_unready_regions(self.registry.in_use),
        )
        if unready_regions := self._find_unready_regions(self.registry.in_use):
            log.warning("starting without an agent, or without its coordinator, in: %s", ", ".join(unready_regions))

    def serve_until(self, until: float) -> None:
        self.router.serve(until, self._handle_action)

    def decide(self, episode: str, step: int, observation: np.ndarray) -> dict[str, Action]:
        """Return this step's actions by region. A region without an entry takes no action."""
        registry = self.registry
        if registry.newest != registry.in_use and not self._find_unready_regions(registry.newest):
            registry.activate(registry.newest)
        bundle = registry.in_use
        messages = [
            Observation(name, bundle, episode, step, self._deadline, pack_vector(observation[region_index.positions]))
            for name, region_index in registry[bundle].items()
            if self.router.peers[name].is_reachable_for(bundle)
        ]
        started_at = time.monotonic()
        self._sent_observations = sent = {
            message.region: message for message in messages if self.router.send(message.region, message)
        }
        # An overdue agent gets one observation per heartbeat, and is not waited for.
        awaited_regions = {name for name in sent if not self.router.peers[name].is_overdue}
        actions = self._actions = dict[str, Action]()
        self._is_collecting = True
        self.router.serve(started_at + self._deadline, self._handle_action, lambda: awaited_regions <= actions.keys())
        self._is_collecting = False
        if awaited_regions:
            self._record_latency(time.monotonic() - started_at)
        self._count_missing_actions()
        self._recorder.record(list(sent.values()), list(actions.values()))
        return actions

    def decode_action(self, action: Action) -> tuple[int, int]:
        return self.registry[action.bundle][action.region].region.switching(action.action)

    def compute_latency_ms(self) -> dict[str, float]:
        """Percentiles of the time from sending the observations to receiving the last action."""
        if not self._latency_count:
            return {}
        median, p99, maximum = (1000 * np.nanpercentile(self._latencies, [50, 99, 100])).tolist()
        return {"p50": median, "p99": p99, "max": maximum}

    def _find_unready_regions(self, bundle: str) -> list[str]:
        """The regions whose agent or coordinator is down or has not loaded `bundle`."""
        return [
            name
            for name, peer in self.router.peers.items()
            if not (peer.is_ready_for(bundle) and bundle in peer.coordinator_bundles)
        ]

    def _handle_action(self, action: Action) -> None:
        description = f"the action of {action.region} for step {action.step}"
        sent = self._sent_observations.get(action.region)
        if sent is None or (action.episode, action.step) != (sent.episode, sent.step):
            raise RefusedError("stale", f"{description}, which is not being decided")
        if action.region in self._actions:
            raise RefusedError("repeated", f"{description}, a second time")
        if not self._is_collecting:
            raise RefusedError("stale", f"{description}, after the deadline")
        if action.bundle != sent.bundle:
            raise RefusedError("bundle", f"{description}, decided by bundle {action.bundle} instead of {sent.bundle}")
        if not 0 <= action.action < self.registry[action.bundle][action.region].region.action_count:
            raise RefusedError("action", f"{description}: {action.action} is not in the region's catalogue")
        if action.action and action.mode == "inactive":
            raise RefusedError("action", f"{description}: a switching from a region that is not active")
        self._actions[action.region] = action

    def _record_latency(self, seconds: float) -> None:
        self._metrics.decision_seconds.observe(seconds)
        self._latencies[self._latency_count % _LATENCY_WINDOW_STEPS] = seconds
        self._latency_count += 1

    def _count_missing_actions(self) -> None:
        for name in self.router.peers:
            if name in self._actions:
                self.local_counts[name] += self._actions[name].mode == "local"
                continue
            self.missed_counts[name] += 1
            self._metrics.missed[name].inc()
            if name in self._sent_observations:
                self.router.mark_overdue(name)
