"""A run directory: settings, case, model spec, checkpoints and learning curve."""

import io
import zipfile
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from tieline_sim.cases.store import read_case, save_case
from tieline_sim.model.actions import ActionSpace
from tieline_sim.model.observations import ObservationSpec
from tieline_trainer.config.paths import RUN_FILE, format_resume_command
from tieline_trainer.config.settings import Settings
from tieline_trainer.models.multi_agent_policy import MultiAgentPolicy
from tieline_trainer.models.policies import POLICIES
from tieline_trainer.models.spec import ModelSpec
from tieline_wire.bundle.manifest import CASE_DIRECTORY
from tieline_wire.common.documents import Record, read_document
from tieline_wire.common.errors import UserError
from tieline_wire.common.files import create_directory_atomically, write_atomically

FORMAT = 2
MODEL_SPEC_FILE = "blueprint.pt"
LATEST_CHECKPOINT = "latest.pt"
BEST_CHECKPOINT = "best.pt"
CURVE_FILE = "curve.csv"
_LEGACY_VALUE_FILE = "value.pt"  # release 0.1.0 stored one value function for both checkpoints
_REQUIRED_KEYS = {
    MODEL_SPEC_FILE: ("substation", "pattern", "centre", "scale"),
    LATEST_CHECKPOINT: ("learner", "optimiser", "progress"),
    BEST_CHECKPOINT: ("team", "observations", "at"),
}
_DIRECTORY_ATTRIBUTE = 0x10
_PACKAGES = ("tieline", "torch", "numpy", "numba", "pandapower", "grid2op")


class BaselineComparison(Record, frozen=True):
    """The best checkpoint and the do-nothing policy, on the same validation episodes."""

    policy: dict[str, float]
    do_nothing: dict[str, float]
    gain: float  # the mean paired difference in validation score
    gain_error: float  # its standard error
    is_better: bool


class RunMetadata(Record, frozen=True):
    format: int
    settings: Settings
    versions: dict[str, str]
    scenarios: tuple[str, ...]  # digests of the training and validation scenarios
    schedule_digest: str | None = None  # None in a run of release 0.1.0
    case_path: str | None = None  # absolute; None for a case that is given by name
    comparison: BaselineComparison | None = None  # None until training has finished


@dataclass(frozen=True)
class Run:
    directory: Path

    @classmethod
    def create(
        cls,
        directory: Path,
        settings: Settings,
        model_spec: ModelSpec,
        digests: tuple[str, ...],
        schedule_digest: str,
        case_path: str | None,
    ) -> "Run":
        versions = {name: version(name) for name in _PACKAGES}
        metadata = RunMetadata(FORMAT, settings, versions, digests, schedule_digest, case_path)
        arrays = {"substation": model_spec.action_space.substation, "pattern": model_spec.action_space.pattern}
        arrays |= {"centre": model_spec.centre, "scale": model_spec.scale}
        with create_directory_atomically(directory) as temporary_directory:
            cls(temporary_directory)._write_metadata(metadata)
            save_case(model_spec.case, temporary_directory / CASE_DIRECTORY)
            cls(temporary_directory).save(
                MODEL_SPEC_FILE, {name: torch.tensor(array) for name, array in arrays.items()}
            )
        return cls(directory)

    @cached_property
    def metadata(self) -> RunMetadata:
        if not (self.directory / RUN_FILE).is_file():
            cause = f"it has no {RUN_FILE}" if self.directory.exists() else "there is no such directory"
            raise UserError(f"{self.directory} is not a run: {cause}")
        return read_document(self.directory / RUN_FILE, RunMetadata, FORMAT)

    @property
    def settings(self) -> Settings:
        return self.metadata.settings

    @cached_property
    def model_spec(self) -> ModelSpec:
        is_single_agent = self.settings.coordinator == "single"
        arrays = {name: tensor.numpy() for name, tensor in self.load(MODEL_SPEC_FILE).items()}
        case = read_case(self.directory / CASE_DIRECTORY)
        action_space = ActionSpace(case.grid, np.column_stack([arrays["substation"], arrays["pattern"]]))
        centre, scale = (pad_observations(arrays[name], ObservationSpec(case.grid)) for name in ("centre", "scale"))
        return ModelSpec(case, is_single_agent, action_space, centre, scale)

    def update_metadata(self, **changes: Any) -> None:
        """Write run.json with `changes`. The cached `metadata` of this object keeps its value."""
        self._write_metadata(msgspec.structs.replace(self.metadata, **changes))

    def _write_metadata(self, metadata: RunMetadata) -> None:
        write_atomically(self.directory / RUN_FILE, msgspec.json.format(msgspec.json.encode(metadata)) + b"\n")

    def load_best_policy(self) -> MultiAgentPolicy:
        if self.settings.policy not in POLICIES:
            raise UserError(
                f"{self.directory} has the policy {self.settings.policy!r}, which is not one of {', '.join(POLICIES)}. "
                "A custom policy must be added to POLICIES before its run is loaded"
            )
        if not self.has_file(BEST_CHECKPOINT):
            raise UserError(
                f"{self.directory} has not been validated yet, or its {BEST_CHECKPOINT} was removed. "
                f"Run: {format_resume_command(self.directory)}"
            )
        policy = MultiAgentPolicy(self.model_spec, self.settings)
        self.restore_weights(policy, self.load(BEST_CHECKPOINT)["team"], BEST_CHECKPOINT)
        return policy.eval()

    def restore_weights(self, module: nn.Module, state_dict: dict[str, Tensor], name: str) -> None:
        """Load `state_dict`, which was read from the file `name`, into `module`."""
        try:
            module.load_state_dict(state_dict)
        except RuntimeError:
            raise UserError(
                f"the weights in {self.directory / name} do not match the case and the settings in {RUN_FILE}"
            ) from None
        if not all(weight.isfinite().all() for weight in module.parameters()):
            raise UserError(f"{self.directory / name} has NaN or infinite weights: train a new run")

    def has_file(self, name: str) -> bool:
        return (self.directory / name).exists()

    def save(self, name: str, content: dict[str, Any]) -> None:
        buffer = io.BytesIO()
        torch.save(content, buffer)
        write_atomically(self.directory / name, buffer.getvalue())

    def load(self, name: str) -> dict[str, Any]:
        """Read the checkpoint `name`, after verifying its checksums and its keys."""
        path = self.directory / name
        checkpoint = _read_checkpoint(path)
        if missing_keys := [key for key in _REQUIRED_KEYS[name] if key not in checkpoint]:
            raise UserError(f"{path} lacks the key {missing_keys[0]!r}: it was replaced by another file")
        if name != MODEL_SPEC_FILE and "value" not in checkpoint:
            has_value = self.has_file(_LEGACY_VALUE_FILE)
            checkpoint["value"] = _read_checkpoint(self.directory / _LEGACY_VALUE_FILE) if has_value else None
        return checkpoint


def _read_checkpoint(path: Path) -> dict[str, Any]:
    content = path.read_bytes()
    try:
        # A checkpoint is a zip archive with a CRC-32 for each member, which torch.load does not verify. It also skips
        # the data of a member whose (unchecksummed) attributes mark it as a directory.
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if archive.testzip() or any(member.external_attr & _DIRECTORY_ATTRIBUTE for member in archive.infolist()):
                raise zipfile.BadZipFile
        return dict(torch.load(io.BytesIO(content), map_location="cpu", weights_only=True))
    except MemoryError:
        raise
    except Exception:  # the parsers raise about ten different types for corrupt input
        raise UserError(f"{path} is corrupt, or is not a Tieline checkpoint") from None


def pad_observations(values: np.ndarray, spec: ObservationSpec) -> np.ndarray:
    """Append zeros for the blocks added since `values` were stored. A scale of 0 hides them from the networks."""
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, spec.size - values.shape[-1])])
