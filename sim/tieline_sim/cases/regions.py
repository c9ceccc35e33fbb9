"""Assigning substations to regions: from an explicit list, from the network's zones, or by graph partitioning."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from tieline_sim.common.cache import hash_source_files, load_or_compute
from tieline_sim.common.error_formatting import format_names, format_suggestion
from tieline_sim.model.case import Case
from tieline_sim.model.grid import Grid
from tieline_wire.bundle.manifest import NAME_PATTERN
from tieline_wire.common.errors import UserError
from tieline_wire.transport.keys import SERVERS

Regions = dict[str, tuple[int, ...]]
# A region count, "zones", or the substations of each region by name or index.
RegionChoice = int | str | Mapping[str, Sequence[str | int]]

MAX_REGIONS = 64


def choose_regions(imported_case: Case, choice: RegionChoice | None) -> Regions:
    """Resolve `choice`, or partition the grid if it is None. The regions of `imported_case` are the network's zones."""
    grid = imported_case.grid
    if choice is None:
        switchable_count = int(grid.switchable.sum())
        return _partition_grid(grid, min(max(round(switchable_count / 12), 2), 12, switchable_count))
    if choice == "zones":
        if not imported_case.regions:
            raise UserError("the network's buses have no zones: list the regions, or give their number")
        names = {"zone-" + re.sub(r"[^A-Za-z0-9_.]+", "-", zone)[:59]: zone for zone in imported_case.regions}
        if len(names) < len(imported_case.regions):
            raise UserError(
                f"the zones' names differ only in special characters: {format_names(imported_case.regions)}"
            )
        return _resolve_regions(grid, {name: imported_case.regions[zone] for name, zone in names.items()})
    if isinstance(choice, Mapping):
        return _resolve_regions(grid, choice)
    if not str(choice).isdecimal():
        raise UserError(f"regions must be a number or 'zones', not {choice!r}")
    return _partition_grid(grid, int(choice))


def _check_region_count(grid: Grid, count: int) -> None:
    max_count = min(MAX_REGIONS, int(grid.switchable.sum()))
    if not 1 <= count <= max_count:
        raise UserError(f"this grid can have 1 to {max_count} regions, not {count}")


def _partition_grid(grid: Grid, count: int) -> Regions:
    def compute_partition() -> dict[str, np.ndarray]:
        from tieline_sim.cases.partition import partition_graph

        return {"region": partition_graph(grid.substations, grid.line_origin, grid.line_extremity, count)}

    _check_region_count(grid, count)
    key = (
        grid.line_origin.tolist(),
        grid.line_extremity.tolist(),
        grid.substations,
        count,
        hash_source_files("cases/partition.py"),
    )
    region = load_or_compute(key, compute_partition)["region"]
    return {f"r{i}": tuple(np.flatnonzero(region == i).tolist()) for i in range(count)}


def _resolve_regions(grid: Grid, members_by_region: Mapping[str, Sequence[str | int]]) -> Regions:
    _check_region_count(grid, len(members_by_region))
    substation_indices: dict[str | int, int] = {name: i for i, name in enumerate(grid.substation_names)}
    substation_indices |= {i: i for i in range(grid.substations)}
    region_by_substation: dict[int, str] = {}
    for region, members in members_by_region.items():
        if not re.match(NAME_PATTERN, region) or region.lower() in {
            name.lower() for name in region_by_substation.values()
        }:
            raise UserError(f"region {region!r} needs a unique name of up to 64 letters, digits, '_', '.' and '-'")
        if region.lower() in SERVERS:
            raise UserError(f"region {region!r} needs another name: this one is reserved for a daemon")
        if not members:
            raise UserError(f"region {region} has no substation")
        for member in members:
            if member not in substation_indices:
                hint = format_suggestion(str(member), grid.substation_names)
                numbering = f"Names are in quotes, and indices run from 0 to {grid.substations - 1}"
                raise UserError(f"region {region}: there is no substation {member!r}{hint}. {numbering}")
            first_region = region_by_substation.setdefault(substation_indices[member], region)
            if first_region != region:
                raise UserError(f"substation {member!r} is in two regions, {first_region} and {region}")
    ends = np.column_stack([grid.line_origin, grid.line_extremity])
    for node, neighbour in [*ends.tolist(), *ends[:, ::-1].tolist()]:
        if (
            not grid.switchable[node] and neighbour in region_by_substation
        ):  # an internal node joins the region of its branch
            region_by_substation.setdefault(node, region_by_substation[neighbour])
    if missing := [repr(name) for i, name in enumerate(grid.substation_names) if i not in region_by_substation]:
        raise UserError(f"these substations are in no region: {format_names(missing)}")
    return {
        region: tuple(sorted(node for node in region_by_substation if region_by_substation[node] == region))
        for region in members_by_region
    }
