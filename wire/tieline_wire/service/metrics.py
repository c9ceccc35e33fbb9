"""The Prometheus metrics that every process has. docs/monitoring.md lists them all."""

from collections.abc import Callable, Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

from tieline_wire.protocol.messages import REASONS

_DECISION_BUCKETS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2e-3, 5e-3, 0.01, 0.025, 0.1, 0.5, 2.0, 10.0)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.refused = self.create_counters("refused_messages", "Messages that were not acted on.", "reason", REASONS)
        self.load_failures = self.create_counter("bundle_load_failures", "Reloads that found a bad bundle.")
        self.bundle = self.create_gauge(
            "bundle_info", "The bundle in use, and one staged for a swap.", "bundle", "case", "state"
        )
        self.decision_seconds = Histogram(
            "tieline_decision_seconds",
            "From this process's first message of a step to its last.",
            buckets=_DECISION_BUCKETS,
            registry=self.registry,
        )
        self._missed = self.create_counter("missed_deadlines", "Steps that went on without this peer.", "peer")
        self._peer_up = self.create_gauge("peer_up", "Whether this peer takes part.", "peer")
        self.missed: dict[str, Counter] = {}

    def create_counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"tieline_{name}", description, labels, registry=self.registry)

    def create_counters(self, name: str, description: str, label: str, values: Iterable[str]) -> dict[str, Counter]:
        """Create a counter for each value of `label`, exported from zero so that `increase` sees the first event."""
        family = self.create_counter(name, description, label)
        return {value: family.labels(value) for value in values}

    def create_gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return Gauge(f"tieline_{name}", description, labels, registry=self.registry)

    def register_peer(self, peer: str, is_up: Callable[[], bool]) -> None:
        self._peer_up.labels(peer).set_function(is_up)
        self.missed[peer] = self._missed.labels(peer)
