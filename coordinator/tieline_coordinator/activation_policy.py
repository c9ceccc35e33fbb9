"""The coordinator's decision logic. It uses no socket and no clock, so that a recording can be replayed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tieline_wire.bundle.inference import CoordinatorModel
from tieline_wire.bundle.manifest import Manifest
from tieline_wire.protocol.messages import Activation, Report, check_vector, pack_vector
from tieline_wire.protocol.plausibility import MeasurementValidator


class ActivationPolicy:
    def __init__(self, directory: Path, manifest: Manifest) -> None:
        self._model = CoordinatorModel(directory, manifest)
        self._region_indices = {name: index for index, name in enumerate(manifest.region_names)}
        self._observation_sizes = {region.name: region.observation_size for region in manifest.regions}
        self._message_size = manifest.message_size
        self._validators = {region.name: MeasurementValidator(region) for region in manifest.regions}

    def validate_report(self, report: Report) -> Report:
        """Return `report` without the fields that this policy ignores. Raises `RefusedError` if it is invalid."""
        self._validators[report.region].validate(report.values)
        check_vector(report.message, self._message_size)
        return replace(report, proposals=()) if report.proposals else report

    def decide(self, reports: Sequence[Report]) -> list[Activation]:
        """Return an activation for each of one step's validated `reports`. A region without a report is absent."""
        values_by_region = {report.region: report.values for report in reports}
        values = b"".join(
            values_by_region.get(name) or bytes(4 * size) for name, size in self._observation_sizes.items()
        )
        observations = np.frombuffer(values, "<f4")[None]
        if not self._model.is_open(observations, reports[0].step)[0]:
            return [Activation(report.region, *report.step_key, "inactive") for report in reports]
        return self._select_activations(reports, observations)

    def _select_activations(self, reports: Sequence[Report], observations: np.ndarray) -> list[Activation]:
        messages_by_region = {report.region: report.message for report in reports}
        messages = b"".join(
            messages_by_region.get(name) or bytes(4 * self._message_size) for name in self._observation_sizes
        )
        active, received_messages = self._model.activate(
            observations,
            np.frombuffer(messages, "<f4").reshape(1, len(self._observation_sizes), self._message_size),
            np.array([[name in messages_by_region for name in self._observation_sizes]]),
        )
        return [
            Activation(report.region, *report.step_key, "active", pack_vector(received_messages[0, index]))
            if active[0, index := self._region_indices[report.region]]
            else Activation(report.region, *report.step_key, "inactive")
            for report in reports
        ]
