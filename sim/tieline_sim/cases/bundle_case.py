"""Loading the case that a bundle was trained on."""

from pathlib import Path

from tieline_sim.cases.loading import load_case
from tieline_sim.cases.store import match_fingerprint, read_case
from tieline_sim.model.case import Case
from tieline_wire.bundle.manifest import CASE_DIRECTORY, Manifest
from tieline_wire.common.errors import UserError


def load_bundle_case(directory: Path, manifest: Manifest, name_or_path: str | None) -> Case:
    """Load `name_or_path`, or the bundle's copy if it is None, and check its fingerprint against `manifest`."""
    case = load_case(name_or_path) if name_or_path else read_case(directory / CASE_DIRECTORY)
    if (matching_case := match_fingerprint(case, manifest.fingerprint)) is None:
        source = f"--case {name_or_path}" if name_or_path else directory / CASE_DIRECTORY
        raise UserError(
            f"{directory} was made for another case ({manifest.case}): the network, regions or rules of {source} differ"
        )
    return matching_case
