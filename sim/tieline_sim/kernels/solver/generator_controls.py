"""Distributed slack and generator limits, with the semantics of pandapower's `runpp`.

`controls` is `workspace.controls`. It is a separate parameter because Numba then prunes the branches on it, so a grid
whose controls are None neither compiles nor runs this code.

Distributed slack adds one unknown, the total slack power λ, and one equation, the active power balance of the
reference node. Node i injects w_i λ, which is kept in its specified power.
"""

import numpy as np

from tieline_sim.kernels.compile import inline_kernel
from tieline_sim.kernels.lanes import Lanes, broadcast, compare_greater, load_lanes, maximum, select, store_lanes
from tieline_sim.kernels.network import GeneratorControls, Network, SolverWorkspace
from tieline_sim.kernels.solver.blocks import load_pair, solve_factorised, store_pair
from tieline_sim.kernels.topology import (
    ANGLE_UNKNOWN,
    MAGNITUDE_UNKNOWN,
    REACHED,
    count_busbars,
    count_nodes,
    get_busbar_lanes,
)


@inline_kernel
def _add_to_pair(array: np.ndarray, node: int, lanes: int, first: Lanes, second: Lanes) -> None:
    x, y = load_pair(array, node)
    store_pair(array, node, x + select(lanes, first, 0.0), y + select(lanes, second, 0.0))


@inline_kernel
def apply_controls(network: Network, workspace: SolverWorkspace, controls: GeneratorControls | None) -> None:
    """Clip the generators' specified active power, and sum their slack weights and reactive limits by node."""
    if controls is None:
        return
    zero, gen_count = broadcast(0.0), len(controls.slack_weight)
    for node in range(count_nodes(workspace)):
        store_lanes(controls.node_weight, node, zero)
        store_pair(controls.node_q_limits, node, zero, zero)
    for gen in range(gen_count):
        element = 2 * len(workspace.closed) + gen
        p = load_lanes(workspace.row, len(workspace.row) - 2 * gen_count + gen) / network.base_mva
        clipping = maximum(controls.p_limits[gen, 0] - p, 0.0) - maximum(p - controls.p_limits[gen, 1], 0.0)
        min_q, max_q = broadcast(controls.q_limits[gen, 0]), broadcast(controls.q_limits[gen, 1])
        for busbar in range(count_busbars(workspace, element)):
            node, lanes = workspace.element_node[element] + busbar, get_busbar_lanes(workspace, element, busbar)
            _add_to_pair(workspace.specified_power, node, lanes, clipping, zero)
            _add_to_pair(controls.node_q_limits, node, lanes, min_q, max_q)
            weight = select(lanes, controls.slack_weight[gen], 0.0)
            store_lanes(controls.node_weight, node, load_lanes(controls.node_weight, node) + weight)


@inline_kernel
def _compute_reference_mismatch(workspace: SolverWorkspace, element: int) -> Lanes:
    """The specified minus the calculated active power at the node of `element`."""
    mismatch = broadcast(0.0)
    for busbar in range(count_busbars(workspace, element)):
        index = 2 * (workspace.element_node[element] + busbar)
        difference = load_lanes(workspace.specified_power, index) - load_lanes(workspace.calculated_power, index)
        mismatch = select(get_busbar_lanes(workspace, element, busbar), difference, mismatch)
    return mismatch


@inline_kernel
def add_reference_mismatch(workspace: SolverWorkspace, controls: GeneratorControls | None, norm: Lanes) -> Lanes:
    """Add the reference node's active power mismatch to the squared `norm`, if the slack is distributed."""
    if controls is None:
        return norm
    if not controls.distributes_slack:
        return norm
    mismatch = _compute_reference_mismatch(workspace, controls.reference_element)
    return norm + mismatch * mismatch


@inline_kernel
def solve_slack_response(workspace: SolverWorkspace, controls: GeneratorControls | None) -> None:
    """Compute J⁻¹ w on new factors: the change of the voltages for one unit of λ."""
    if controls is None:
        return
    if controls.distributes_slack:
        for node in range(count_nodes(workspace)):
            weight = select(workspace.node_lanes[ANGLE_UNKNOWN, node], load_lanes(controls.node_weight, node), 0.0)
            store_pair(controls.slack_response, node, weight, broadcast(0.0))
        solve_factorised(workspace, controls.slack_response)


@inline_kernel
def _differentiate_active_power(workspace: SolverWorkspace, node: int, step: np.ndarray) -> Lanes:
    """The change of P at a node with a fixed voltage, for a `step` in (θ, ln|V|): its Jacobian row times `step`."""
    e, f = load_pair(workspace.voltage, node)
    change = broadcast(0.0)
    for slot in range(workspace.slot_start[node], workspace.slot_start[node + 1]):
        g, b = load_pair(workspace.admittance, slot)
        other_e, other_f = load_pair(workspace.voltage, workspace.slot_column[slot])
        real, imaginary = g * other_e - b * other_f, g * other_f + b * other_e
        delta_angle, delta_magnitude = load_pair(step, workspace.slot_column[slot])
        change += (f * real - e * imaginary) * delta_angle + (e * real + f * imaginary) * delta_magnitude
    return change


@inline_kernel
def distribute_slack(workspace: SolverWorkspace, controls: GeneratorControls | None) -> None:
    """Change λ so that the coming Newton step balances the reference node, and update the mismatch to match."""
    if controls is None:
        return
    if not controls.distributes_slack:
        return
    for index in range(2 * count_nodes(workspace)):
        store_lanes(controls.trial_step, index, load_lanes(workspace.correction, index))
    solve_factorised(workspace, controls.trial_step)  # the step at the present λ
    element, zero = controls.reference_element, broadcast(0.0)
    mismatch, delta_slack = _compute_reference_mismatch(workspace, element), zero
    for busbar in range(count_busbars(workspace, element)):
        node = workspace.element_node[element] + busbar
        residual = mismatch - _differentiate_active_power(workspace, node, controls.trial_step)
        slope = _differentiate_active_power(workspace, node, controls.slack_response)
        slope -= load_lanes(controls.node_weight, node)
        delta_slack = select(get_busbar_lanes(workspace, element, busbar), residual / slope, delta_slack)
    for index in range(count_nodes(workspace)):
        power = load_lanes(controls.node_weight, index) * delta_slack
        _add_to_pair(workspace.specified_power, index, workspace.node_lanes[REACHED, index], power, zero)
        _add_to_pair(workspace.correction, index, workspace.node_lanes[ANGLE_UNKNOWN, index], power, zero)


@inline_kernel
def limit_reactive_power(workspace: SolverWorkspace, controls: GeneratorControls, lanes: int) -> bool:
    """In the solved `lanes`, turn each PV node beyond its limits into a PQ node at the limit. Returns whether any was.

    pandapower shares a node's reactive power in proportion to its generators' ranges, so they all saturate together.
    """
    flags, has_violation = workspace.node_lanes, False
    for node in range(count_nodes(workspace)):
        pv_lanes = lanes & flags[ANGLE_UNKNOWN, node] & ~flags[MAGNITUDE_UNKNOWN, node]
        specified_q = load_lanes(workspace.specified_power, 2 * node + 1)
        q = load_lanes(workspace.calculated_power, 2 * node + 1) - specified_q
        min_q, max_q = load_pair(controls.node_q_limits, node)
        below, above = pv_lanes & compare_greater(min_q, q), pv_lanes & compare_greater(q, max_q)
        if below | above:
            limit = select(below, min_q, select(above, max_q, 0.0))
            store_lanes(workspace.specified_power, 2 * node + 1, specified_q + limit)
            flags[MAGNITUDE_UNKNOWN, node] |= below | above
            controls.limited_lanes[node] |= below | above
            has_violation = True
    return has_violation


@inline_kernel
def restore_pv_nodes(workspace: SolverWorkspace, controls: GeneratorControls) -> None:
    """Undo `limit_reactive_power`, so that the next power flow starts with every generator regulating."""
    for node in range(count_nodes(workspace)):
        workspace.node_lanes[MAGNITUDE_UNKNOWN, node] &= ~controls.limited_lanes[node]
        controls.limited_lanes[node] = 0
