"""The coordinator's loop: gather a step's reports, then tell each agent whether it may act."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tieline_coordinator.activation_policy import ActivationPolicy
from tieline_wire.bundle.manifest import Manifest, read_manifest
from tieline_wire.common.address import Address
from tieline_wire.protocol.messages import REPORT_DEADLINE_FRACTION, Activation, RefusedError, Report
from tieline_wire.service.bundle_registry import BundleRegistry
from tieline_wire.service.lifecycle import Service
from tieline_wire.service.recording import Recorder
from tieline_wire.transport.keys import read_key
from tieline_wire.transport.router import RouterServer
from tieline_wire.transport.sockets import yield_to_io_thread

_MAX_CLOSED_ROUNDS = 4096
StepKey = tuple[str, str, int]


@dataclass
class _Round:
    """The reports of one step."""

    policy: ActivationPolicy
    started_at: float
    pending_regions: set[str]
    expires_at: float = math.inf
    reports: dict[str, Report] = field(default_factory=dict)


class Coordinator:
    """Groups reports into rounds by step key, so that a report for a wrong step cannot displace the current round."""

    def __init__(
        self,
        service: Service,
        registry: BundleRegistry[ActivationPolicy],
        router: RouterServer[Report],
        recorder: Recorder,
    ) -> None:
        self._service, self._registry, self._router, self._recorder = service, registry, router, recorder
        self._open_rounds: dict[StepKey, _Round] = {}
        self._closed_rounds: OrderedDict[StepKey, None] = OrderedDict()  # oldest first
        self._last_step_keys: dict[str, StepKey] = {}  # by region
        self._has_earlier_deadline = False
        self._activations = service.metrics.create_counters(
            "activations", "Times a region may act.", "region", router.peers
        )

    def run(self) -> None:
        while True:
            self._has_earlier_deadline = False
            expires_at = min((round_.expires_at for round_ in self._open_rounds.values()), default=math.inf)
            self._router.serve(expires_at, self._handle_report, lambda: self._has_earlier_deadline)
            now = time.monotonic()
            for step_key in [step_key for step_key, round_ in self._open_rounds.items() if round_.expires_at <= now]:
                self._close_round(step_key)

    def _handle_report(self, report: Report) -> None:
        step_key, region = report.step_key, report.region
        policy = self._registry[report.bundle]
        report = policy.validate_report(report)
        if self._last_step_keys.get(region) == step_key:
            raise RefusedError("repeated", f"a second report from {region} for step {report.step}")
        if step_key in self._closed_rounds:
            # Reply, so that the agent does not wait for its timeout.
            self._router.send(region, Activation(region, *step_key, "local"))
            raise RefusedError("stale", f"the report from {region} for step {report.step} came after the decision")
        self._discard_pending_report(region)
        self._last_step_keys[region] = step_key

        now = time.monotonic()
        expires_at = now + REPORT_DEADLINE_FRACTION * report.deadline
        if step_key not in self._open_rounds:
            pending_regions = {name for name, peer in self._router.peers.items() if peer.is_ready_for(report.bundle)}
            self._open_rounds[step_key] = _Round(policy, now, pending_regions)
        round_ = self._open_rounds[step_key]
        round_.reports[region] = report
        round_.pending_regions.discard(region)
        if expires_at < round_.expires_at:
            round_.expires_at, self._has_earlier_deadline = expires_at, True
        if not round_.pending_regions:
            self._close_round(step_key)

    def _discard_pending_report(self, region: str) -> None:
        """Discard the previous report of `region`, so that there are never more open rounds than regions."""
        step_key = self._last_step_keys.get(region)
        if step_key in self._open_rounds:
            del self._open_rounds[step_key].reports[region]
            if not self._open_rounds[step_key].reports:
                del self._open_rounds[step_key]

    def _close_round(self, step_key: StepKey) -> None:
        round_ = self._open_rounds.pop(step_key)
        reports = list(round_.reports.values())
        activations = round_.policy.decide(reports)
        # "active" sorts first: those agents still have to run inference.
        for activation in sorted(activations, key=lambda activation: activation.mode):
            self._router.send(activation.region, activation)
        seconds = time.monotonic() - round_.started_at
        self._recorder.record(reports, activations)
        yield_to_io_thread()

        metrics = self._service.metrics
        metrics.decision_seconds.observe(seconds)
        for activation in activations:
            if activation.mode == "active":
                self._activations[activation.region].inc()
        for region in self._router.peers.keys() - round_.reports.keys():
            metrics.missed[region].inc()
        for region in round_.pending_regions:
            self._router.mark_overdue(region)
        self._registry.activate(reports[0].bundle)
        self._closed_rounds[step_key] = None
        if len(self._closed_rounds) > _MAX_CLOSED_ROUNDS:
            self._closed_rounds.popitem(last=False)


def _build_shielded_loader(service: Service) -> Callable[[Path, Manifest], ActivationPolicy]:
    from tieline_coordinator.shielded_policy import OUTCOMES, ShieldedActivationPolicy

    counts = service.metrics.create_counters(
        "shield_decisions", "Shield outcomes for the policy's action.", "outcome", OUTCOMES
    )
    return partial(ShieldedActivationPolicy, on_outcome=lambda outcome: counts[outcome].inc())


def run_coordinator(
    bundle: Path, listen: Address, key: Path | None, http: Address, record: Path | None, shield: bool, supervised: bool
) -> None:
    manifest = read_manifest(bundle)
    role_key = read_key(key, "coordinator", manifest.region_names) if key else None
    with Service("coordinator", http, quiet=supervised) as service:
        registry = BundleRegistry(
            service, bundle, manifest, _build_shielded_loader(service) if shield else ActivationPolicy
        )
        router = RouterServer(service, registry, listen, role_key, Report)
        router.requests_proposals = shield
        coordinator = Coordinator(service, registry, router, Recorder(service, record))
        service.notify_ready(router.address, supervised)
        coordinator.run()
