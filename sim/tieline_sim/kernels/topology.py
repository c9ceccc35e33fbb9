"""Builds one sparse admittance matrix, with a value for each lane, from eight topologies."""

import numpy as np

from tieline_sim.kernels.compile import inline_kernel, kernel
from tieline_sim.kernels.lanes import ALL_LANES, load_lanes, select, store_lanes
from tieline_sim.kernels.network import Network, SolverWorkspace

IN_USE, REACHED, ANGLE_UNKNOWN, MAGNITUDE_UNKNOWN = range(4)


@inline_kernel
def get_busbar_lanes(workspace: SolverWorkspace, element: int, busbar: int) -> int:
    return np.int64(workspace.on_second_busbar[element]) ^ (0 if busbar else ALL_LANES)


@inline_kernel
def count_busbars(workspace: SolverWorkspace, element: int) -> int:
    """2 if any lane has the element on the second busbar, else 1."""
    return 2 if workspace.on_second_busbar[element] else 1


@inline_kernel
def count_nodes(workspace: SolverWorkspace) -> int:
    return np.int64(workspace.first_node[-1])


@inline_kernel
def set_topology(workspace: SolverWorkspace, busbar: np.ndarray, closed: np.ndarray) -> None:
    """Give every lane the same topology."""
    for element in range(len(busbar)):
        workspace.on_second_busbar[element] = ALL_LANES * busbar[element]
    for line in range(len(closed)):
        workspace.closed[line] = ALL_LANES * closed[line]


@inline_kernel
def _build_node_pattern(network: Network, workspace: SolverWorkspace) -> None:
    """Expand the sparsity pattern from substations to nodes. A substation's two nodes are adjacent in the order."""
    first_node = workspace.first_node
    substation_count = len(network.rank)
    first_node[0] = 0
    for rank in range(substation_count):
        first_node[rank + 1] = 1
    for element in range(len(network.element_rank)):
        if workspace.on_second_busbar[element]:
            first_node[network.element_rank[element] + 1] = 2
    for rank in range(substation_count):
        first_node[rank + 1] += first_node[rank]
    for element in range(len(network.element_rank)):
        workspace.element_node[element] = first_node[network.element_rank[element]]
    slot = 0
    for rank in range(substation_count):
        for node in range(first_node[rank], first_node[rank + 1]):
            start = slot
            workspace.slot_start[node] = start
            for entry in range(network.pattern_start[rank], network.pattern_start[rank + 1]):
                other = network.pattern_column[entry]
                workspace.entry_offset[entry] = slot - start
                workspace.slot_column[slot] = first_node[other]
                slot += 1
                if first_node[other + 1] - first_node[other] == 2:
                    workspace.slot_column[slot] = first_node[other] + 1
                    slot += 1
            workspace.slot_diagonal[node] = (
                start + workspace.entry_offset[network.pattern_diagonal[rank]] + node - first_node[rank]
            )
    workspace.slot_start[first_node[substation_count]] = slot


@inline_kernel
def _add_admittance(admittance: np.ndarray, slot: int, lanes: int, value: complex) -> None:
    store_lanes(admittance, 2 * slot, load_lanes(admittance, 2 * slot) + select(lanes, value.real, 0.0))
    store_lanes(admittance, 2 * slot + 1, load_lanes(admittance, 2 * slot + 1) + select(lanes, value.imag, 0.0))


@inline_kernel
def _stamp_admittances(network: Network, workspace: SolverWorkspace) -> None:
    line_count, matrix = len(workspace.closed), workspace.admittance
    for slot in range(np.int64(workspace.slot_start[count_nodes(workspace)])):
        store_lanes(matrix, 2 * slot, 0.0)
        store_lanes(matrix, 2 * slot + 1, 0.0)
        workspace.slot_linked[slot] = 0
    for rank in range(len(network.rank)):
        _add_admittance(matrix, workspace.slot_diagonal[workspace.first_node[rank]], ALL_LANES, network.shunt[rank])
    for line in range(line_count):
        for a in range(count_busbars(workspace, line)):
            for b in range(count_busbars(workspace, line_count + line)):
                lanes = (
                    workspace.closed[line]
                    & get_busbar_lanes(workspace, line, a)
                    & get_busbar_lanes(workspace, line_count + line, b)
                )
                origin, extremity = workspace.element_node[line] + a, workspace.element_node[line_count + line] + b
                from_to_slot = workspace.slot_start[origin] + workspace.entry_offset[network.line_entry[line, 0]] + b
                to_from_slot = workspace.slot_start[extremity] + workspace.entry_offset[network.line_entry[line, 1]] + a
                _add_admittance(matrix, workspace.slot_diagonal[origin], lanes, network.admittance[line, 0])
                _add_admittance(matrix, np.int64(from_to_slot), lanes, network.admittance[line, 1])
                _add_admittance(matrix, np.int64(to_from_slot), lanes, network.admittance[line, 2])
                _add_admittance(matrix, workspace.slot_diagonal[extremity], lanes, network.admittance[line, 3])
                workspace.slot_linked[from_to_slot] |= lanes
                workspace.slot_linked[to_from_slot] |= lanes
                workspace.node_lanes[IN_USE, origin] |= lanes
                workspace.node_lanes[IN_USE, extremity] |= lanes


@inline_kernel
def _mark_reached_nodes(workspace: SolverWorkspace) -> None:
    """Propagate REACHED along closed lines, in alternating sweeps over the nodes, until nothing changes."""
    node_count, reached = count_nodes(workspace), workspace.node_lanes[REACHED]
    is_descending, changed = False, True
    while changed:
        is_descending, changed = not is_descending, False
        for index in range(node_count):
            node = node_count - 1 - index if is_descending else index
            if reached[node] != workspace.node_lanes[IN_USE, node]:
                lanes = reached[node]
                for slot in range(workspace.slot_start[node], workspace.slot_start[node + 1]):
                    lanes |= reached[workspace.slot_column[slot]] & workspace.slot_linked[slot]
                changed |= lanes != reached[node]
                reached[node] = lanes


@kernel
def build_admittance_matrix(network: Network, workspace: SolverWorkspace) -> int:
    """Prepare the lanes' topologies for solving. Returns the lanes in which every used node reaches a slack."""
    _build_node_pattern(network, workspace)
    node_count, flags, first_gen = count_nodes(workspace), workspace.node_lanes, 2 * len(workspace.closed)
    for node in range(node_count):
        flags[IN_USE, node] = flags[REACHED, node] = 0
        flags[ANGLE_UNKNOWN, node] = flags[MAGNITUDE_UNKNOWN, node] = ALL_LANES
    _stamp_admittances(network, workspace)
    for element in range(first_gen, len(workspace.on_second_busbar)):
        gen = element - first_gen
        for busbar in range(count_busbars(workspace, element)):
            node, lanes = workspace.element_node[element] + busbar, get_busbar_lanes(workspace, element, busbar)
            flags[IN_USE, node] |= lanes
            if gen < len(network.gen_q) and network.gen_regulates[gen]:
                flags[MAGNITUDE_UNKNOWN, node] &= ~lanes
                if network.gen_is_reference[gen]:
                    flags[ANGLE_UNKNOWN, node] &= ~lanes
                    flags[REACHED, node] |= lanes
    _mark_reached_nodes(workspace)
    connected_lanes = ALL_LANES
    for node in range(node_count):
        connected_lanes &= ~(flags[IN_USE, node] ^ flags[REACHED, node])
        flags[ANGLE_UNKNOWN, node] &= flags[REACHED, node]
        flags[MAGNITUDE_UNKNOWN, node] &= flags[REACHED, node]
    return connected_lanes
