"""The simulator's side of a bundle: which part of the global observation each region is sent."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from tieline_sim.model.case import Case
from tieline_sim.model.observations import locate_region_observation
from tieline_wire.bundle.manifest import MANIFEST_FILE, Manifest, RegionManifest
from tieline_wire.common.errors import UserError


class RegionIndex(NamedTuple):
    region: RegionManifest
    positions: np.ndarray  # in the global observation


def build_region_indices(directory: Path, manifest: Manifest, case: Case) -> dict[str, RegionIndex]:
    """Locate each region's observation, after checking the manifest's layouts and catalogues against `case`."""
    single_region = [set(range(case.grid.substations))]
    manifest_regions = {region.name: set(region.substations) for region in manifest.regions}
    if (
        manifest_regions != {name: set(members) for name, members in case.regions.items()}
        and list(manifest_regions.values()) != single_region
    ):
        raise UserError(f"{directory / MANIFEST_FILE}: its regions are not those of case {case.name}")
    indices = {}
    for region in manifest.regions:
        if not case.grid.switchable[list(set(region.catalogue_substation[1:]))].all():
            raise UserError(
                f"{directory / MANIFEST_FILE}: region {region.name} switches a substation that has no busbars"
            )
        indices[region.name] = RegionIndex(region, locate_region_observation(case.grid, region))
    return indices
