"""The coordinator's decision logic with the shield. Only this module requires the `sim` extra."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tieline_coordinator.activation_policy import ActivationPolicy
from tieline_sim.cases.bundle_case import load_bundle_case
from tieline_sim.planning.shield import Shield
from tieline_wire.bundle.manifest import Manifest
from tieline_wire.common.errors import UserError
from tieline_wire.protocol.messages import Activation, RefusedError, Report

OUTCOMES = ("upheld", "replaced", "refused", "bypassed")


class ShieldedActivationPolicy(ActivationPolicy):
    """Calls `on_outcome` with one of `OUTCOMES` at each step at which the gate is open."""

    def __init__(self, directory: Path, manifest: Manifest, on_outcome: Callable[[str], object] = str) -> None:
        if manifest.message_size:
            raise UserError(f"--shield: the agents of {directory} exchange messages, so they cannot propose beforehand")
        super().__init__(directory, manifest)
        self._shield = Shield(directory, manifest, load_bundle_case(directory, manifest, None))
        self._action_counts = {region.name: region.action_count for region in manifest.regions}
        self._on_outcome = on_outcome

    def validate_report(self, report: Report) -> Report:
        super().validate_report(report)
        if not all(0 <= action < self._action_counts[report.region] for action in report.proposals):
            raise RefusedError("action", f"{report.region} proposes an action that is not in its catalogue")
        return report

    def _select_activations(self, reports: Sequence[Report], observations: np.ndarray) -> list[Activation]:
        activations = super()._select_activations(reports, observations)
        reports_by_region = {report.region: report for report in reports if report.proposals}
        if len(reports_by_region) < len(self._action_counts):  # the twin needs every region's observation
            self._on_outcome("bypassed")
            return activations

        ordered_reports = [reports_by_region[name] for name in self._action_counts]
        active = {activation.region for activation in activations if activation.mode == "active"}
        policy_actions = np.array([report.proposals[0] if report.region in active else 0 for report in ordered_reports])
        values = [np.frombuffer(report.values, "<f4") for report in ordered_reports]
        granted_actions = self._shield.select_actions(
            values, [report.proposals for report in ordered_reports], policy_actions
        )
        self._on_outcome(
            "upheld"
            if (granted_actions == policy_actions).all()
            else "replaced"
            if granted_actions.any()
            else "refused"
        )
        grants = dict(zip(self._action_counts, granted_actions.tolist(), strict=True))
        return [
            replace(activation, mode="active", grant=grant)
            if (grant := grants[activation.region])
            else replace(activation, mode="inactive")
            for activation in activations
        ]
