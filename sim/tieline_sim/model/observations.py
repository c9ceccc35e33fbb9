"""The observation space: the blocks of the observation vector, and the part of them that a region observes."""

from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple, get_args, get_type_hints

import numpy as np

from tieline_sim.model.grid import Grid
from tieline_wire.bundle.manifest import RegionManifest, compute_layout_slices
from tieline_wire.common.errors import UserError


class GridState(NamedTuple):
    """The blocks of an observation, in vector order. Each annotation names the kind of element that indexes the block.

    This declaration is the only statement of the order. Append new blocks: a stored model observes the blocks that
    existed when it was trained, which must stay a prefix. Arrays may have leading batch dimensions.
    """

    loading: Annotated[np.ndarray, "line"]  # current over thermal limit
    power: Annotated[np.ndarray, "line"]  # MW into the origin
    closed: Annotated[np.ndarray, "line"]  # 1 in service, 0 open
    overloaded: Annotated[np.ndarray, "line"]  # consecutive overloaded steps
    wait: Annotated[np.ndarray, "line"]  # steps until the line may be reclosed
    busbar: Annotated[np.ndarray, "element"]  # 0 or 1
    cooldown: Annotated[np.ndarray, "substation"]  # steps until the substation may be switched
    load_p: Annotated[np.ndarray, "load"]  # MW
    load_q: Annotated[np.ndarray, "load"]  # Mvar
    gen_p: Annotated[np.ndarray, "gen"]  # set point, MW
    gen_v: Annotated[np.ndarray, "gen"]  # set point, per unit
    clock: Annotated[np.ndarray, "clock"]  # sine and cosine of the time of day
    # Per unit, at index 2 × substation + busbar. An unused busbar repeats the other one; 0 if neither is energised.
    voltage: Annotated[np.ndarray, "busbar"]

    @property
    def row(self) -> np.ndarray:
        """The injections, laid out as `Grid.row_slices`."""
        return np.concatenate([self.load_p, self.load_q, self.gen_p, self.gen_v], axis=-1)


BLOCK_KINDS = {name: get_args(hint)[1] for name, hint in get_type_hints(GridState, include_extras=True).items()}


class ObservationSpec:
    """Converts between a `GridState` and the float32 vector that a set of substations observes.

    A region observes its substations' elements and the lines that touch it. Without `substations`, the spec is that of
    the global observation.

    Attributes:
        layout: by block, the indices of the observed elements, in vector order.
        slices: by block, its position in the vector. "row" spans the four blocks of injections.
        index: the vector's positions in the global observation.
    """

    def __init__(self, grid: Grid, substations: Iterable[int] | None = None) -> None:
        visible = _find_visible_elements(grid, range(grid.substations) if substations is None else substations)
        self.layout = {block: np.flatnonzero(visible[kind]).tolist() for block, kind in BLOCK_KINDS.items()}
        self.index = np.flatnonzero(np.concatenate([visible[kind] for kind in BLOCK_KINDS.values()]))
        self.size = len(self.index)
        slices = compute_layout_slices(self.layout)
        self.slices = slices | {"row": slice(slices["load_p"].start, slices["gen_v"].stop)}

    def encode(self, state: GridState) -> np.ndarray:
        """The vector (..., size) for a `state` of the observed elements."""
        return np.concatenate(state, axis=-1, dtype=np.float32)

    def decode(self, observation: np.ndarray) -> GridState:
        """The blocks of `observation` (..., size), as views that share its memory."""
        return GridState(*[observation[..., self.slices[block]] for block in BLOCK_KINDS])

    def locate_elements(self, block: str, element_indices: Any) -> Any:
        """The vector positions of `block`'s values for observed elements, given by their indices in the grid."""
        return self.slices[block].start + np.searchsorted(self.layout[block], element_indices)

    def get_offsets(self) -> GridState:
        """The first vector position of each block, for the kernel that writes observations."""
        return GridState(*[self.slices[block].start for block in BLOCK_KINDS])


def locate_region_observation(grid: Grid, region: RegionManifest) -> np.ndarray:
    """The positions, in the global observation, of the values that a bundle's `region` observes."""
    spec = ObservationSpec(grid, region.substations)
    layout = [(block, list(indices)) for block, indices in region.layout.items()]
    if layout != list(spec.layout.items())[: len(layout)]:
        raise UserError(f"region {region.name} of the bundle expects other observations: export it again")
    return spec.index[: region.observation_size]


def _find_visible_elements(grid: Grid, substations: Iterable[int]) -> dict[str, np.ndarray]:
    in_region = np.zeros(grid.substations, bool)
    in_region[list(substations)] = True
    return {
        "line": in_region[grid.line_origin] | in_region[grid.line_extremity],
        "element": in_region[grid.element_substation],
        "substation": in_region,
        "busbar": np.repeat(in_region, 2),
        "load": in_region[grid.load_substation],
        "gen": in_region[grid.gen_substation],
        "clock": np.ones(2, bool),
    }
