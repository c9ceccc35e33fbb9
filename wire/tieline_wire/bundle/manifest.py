"""The bundle manifest: the models' files, observation layouts and action catalogues."""

import hashlib
from collections.abc import Mapping, Sized
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from tieline_wire.common.documents import Record, read_document
from tieline_wire.common.errors import UserError
from tieline_wire.common.files import write_atomically

FORMAT = 1
MANIFEST_FILE = "manifest.json"
CASE_DIRECTORY = "case"
PROPOSAL_COUNT = 12  # candidate actions that each agent sends to the shield
DEFAULT_TRUST = 0.1  # the value bonus that the shield adds to the policy's own action
# Region names become file names, systemd instance names and metric labels.
NAME_PATTERN = r"\A[A-Za-z0-9][A-Za-z0-9_.-]{0,63}\Z"
_UNGATED_ALARM_THRESHOLD = 0.95

Count = Annotated[int, Meta(ge=0)]


class Gate(Record, frozen=True):
    """The condition under which the policy is queried at a step."""

    threshold: Annotated[float, Meta(ge=0)] | None  # on the maximum loading; None: every step
    review: Count = 0  # while a substation is split, also open every `review` steps; 0: never

    def is_open(self, peak: Any, split: Any, step: Any) -> np.ndarray:
        """Whether the gate is open, given the maximum loading, whether any substation is split, and the step index.

        The arguments are scalars or arrays.
        """
        if self.threshold is None:
            return np.ones(np.shape(peak), bool)
        is_review_step = np.logical_and(split, step % self.review == 0) if self.review else False
        return np.logical_or(peak >= self.threshold, is_review_step)

    @property
    def alarm_threshold(self) -> float:
        """The loading at or above which a state counts as congested."""
        return _UNGATED_ALARM_THRESHOLD if self.threshold is None else self.threshold


class ModelFile(Record, frozen=True):
    file: Annotated[str, Meta(pattern=r"\A\w[\w.-]*\Z")]  # no directory part, so inside the bundle
    sha256: str

    @classmethod
    def from_path(cls, path: Path) -> "ModelFile":
        return cls(path.name, hashlib.sha256(path.read_bytes()).hexdigest())

    def read(self, directory: Path) -> bytes:
        """Return the model's bytes after verifying their checksum."""
        content = (directory / self.file).read_bytes()
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise UserError(
                f"{directory / self.file} does not match its checksum in {MANIFEST_FILE}: copy or export it again"
            )
        return content


def compute_layout_slices(layout: Mapping[str, Sized]) -> dict[str, slice]:
    """The slice of each block in a vector with this `layout`."""
    offsets = np.cumsum([0, *map(len, layout.values())]).tolist()
    return {block: slice(*offsets[i : i + 2]) for i, block in enumerate(layout)}


class RegionManifest(Record, frozen=True, dict=True):
    name: Annotated[str, Meta(pattern=NAME_PATTERN)]
    substations: tuple[Count, ...]
    layout: dict[str, tuple[Count, ...]]  # block name -> element indices, in vector order
    catalogue_substation: tuple[int, ...]  # by action; action 0 is no-op, with substation -1
    catalogue_pattern: tuple[Count, ...]
    model: ModelFile

    def __post_init__(self) -> None:
        if not {"loading", "busbar"} <= self.layout.keys():
            raise ValueError(f"the layout of region {self.name} lacks loading or busbar")
        if len(self.catalogue_substation) != len(self.catalogue_pattern) or list(self.catalogue_substation[:1]) != [-1]:
            raise ValueError(f"the catalogue of region {self.name} must be two lists of one length, no-op first")
        if not set(self.catalogue_substation[1:]) <= set(self.substations):
            raise ValueError(f"the catalogue of region {self.name} switches a substation outside the region")

    @property
    def action_count(self) -> int:
        return len(self.catalogue_substation)

    @cached_property
    def observation_size(self) -> int:
        return sum(map(len, self.layout.values()))

    @cached_property
    def slices(self) -> dict[str, slice]:
        """The slice of each block in the region's observation."""
        return compute_layout_slices(self.layout)

    @cached_property
    def switchings(self) -> np.ndarray:
        """(actions, 2): substation and pattern."""
        return np.array([self.catalogue_substation, self.catalogue_pattern]).T

    def switching(self, action: int) -> tuple[int, int]:
        return self.catalogue_substation[action], self.catalogue_pattern[action]


class Manifest(Record, frozen=True, dict=True, kw_only=True):
    format: int = FORMAT
    case: str
    fingerprint: str
    gate: Gate
    message_size: Count = 0
    trained_on: tuple[str, ...] = ()  # scenario digests
    coordinator: ModelFile
    value: ModelFile | None = None  # for the shield
    trust: Annotated[float, Meta(ge=0)] = DEFAULT_TRUST
    threatened: tuple[Count, ...] = ()  # line indices of the shield's contingencies
    regions: Annotated[tuple[RegionManifest, ...], Meta(min_length=1)]

    def __post_init__(self) -> None:
        substations = [substation for region in self.regions for substation in region.substations]
        if len(set(self.region_names)) < len(self.regions) or len(set(substations)) < len(substations):
            raise ValueError("two regions share a name or a substation")

    @cached_property
    def identity(self) -> str:
        """The bundle's ID in messages and metrics: a hash of the manifest, which includes the models' checksums."""
        return hashlib.sha256(_encode_manifest(self)).hexdigest()[:16]

    @property
    def region_names(self) -> list[str]:
        return [region.name for region in self.regions]

    def region(self, name: str) -> RegionManifest:
        if name not in self.region_names:
            raise UserError(f"--region {name}: the bundle has no such region, only {', '.join(self.region_names)}")
        return self.regions[self.region_names.index(name)]


def _encode_manifest(manifest: Manifest) -> bytes:
    return msgspec.json.encode(manifest, enc_hook=lambda numpy_value: numpy_value.tolist())


def write_manifest(manifest: Manifest, directory: Path) -> None:
    """Validate and write `manifest`, whose sequences may be NumPy arrays."""
    content = _encode_manifest(manifest)
    try:
        msgspec.json.decode(content, type=Manifest)
    except msgspec.ValidationError as error:
        raise UserError(f"cannot write {directory / MANIFEST_FILE}: {error}") from None
    write_atomically(directory / MANIFEST_FILE, content + b"\n")


def read_manifest(directory: Path) -> Manifest:
    if not (directory / MANIFEST_FILE).is_file():
        cause = f"it has no {MANIFEST_FILE}" if directory.exists() else "there is no such directory"
        raise UserError(f"{directory} is not a bundle: {cause} (`trainer export` makes one from a run)")
    return read_document(directory / MANIFEST_FILE, Manifest, FORMAT)
