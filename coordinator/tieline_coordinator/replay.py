"""Replaying a coordinator's recordings, with the shield where it was on."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tieline_coordinator.activation_policy import ActivationPolicy
from tieline_wire.bundle.manifest import read_manifest
from tieline_wire.protocol.messages import Activation, RefusedError, Report
from tieline_wire.service.recording import RecordedInput, replay_recordings


def replay_coordinator(bundle: Path, recording: Path) -> None:
    manifest = read_manifest(bundle)

    @cache
    def load_policy(is_shielded: bool) -> ActivationPolicy:
        if not is_shielded:
            return ActivationPolicy(bundle, manifest)
        from tieline_coordinator.shielded_policy import ShieldedActivationPolicy

        return ShieldedActivationPolicy(bundle, manifest)

    def decide(inputs: Sequence[RecordedInput]) -> list[Activation]:
        reports = [
            message for message in inputs if isinstance(message, Report) and message.region in manifest.region_names
        ]
        if len(reports) < len(inputs):
            raise RefusedError("malformed", "it is not a coordinator's recording")
        policy = load_policy(any(report.proposals for report in reports))
        return policy.decide([policy.validate_report(report) for report in reports])

    replay_recordings(recording, "coordinator", manifest.identity, decide)
