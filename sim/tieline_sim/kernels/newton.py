"""The Newton-Raphson AC power flow in polar form, on eight SIMD lanes. A voltage is e + jf."""

import numpy as np

from tieline_sim.kernels.compile import inline_kernel, kernel
from tieline_sim.kernels.lanes import Lanes, broadcast, compare_greater, load_lanes, maximum, select, sqrt, store_lanes
from tieline_sim.kernels.network import GeneratorControls, Network, SolverWorkspace
from tieline_sim.kernels.solver.blocks import (
    Pair,
    load_block,
    load_pair,
    store_block,
    store_pair,
    substitute_back,
    substitute_forward,
)
from tieline_sim.kernels.solver.generator_controls import (
    add_reference_mismatch,
    apply_controls,
    distribute_slack,
    limit_reactive_power,
    restore_pv_nodes,
    solve_slack_response,
)
from tieline_sim.kernels.topology import (
    ANGLE_UNKNOWN,
    MAGNITUDE_UNKNOWN,
    REACHED,
    count_busbars,
    count_nodes,
    get_busbar_lanes,
)

TOLERANCE = 1e-6  # per unit, on the Euclidean norm of all power mismatches
MAX_FACTORISATIONS = 12
FACTOR_REUSE_RATIO = 0.2  # the LU factors are reused while each iteration multiplies the mismatch by at most this


@inline_kernel
def load_warm_start(workspace: SolverWorkspace, voltage: np.ndarray) -> None:
    """Initialise every lane from `voltage`, which has two busbars for each rank."""
    for rank in range(len(workspace.first_node) - 1):
        first = np.int64(workspace.first_node[rank])
        for busbar in range(workspace.first_node[rank + 1] - first):
            value = voltage[2 * rank + busbar]
            store_pair(workspace.voltage, first + busbar, broadcast(value.real), broadcast(value.imag))


@inline_kernel
def _load_cold_start(network: Network, workspace: SolverWorkspace, lanes: int) -> None:
    for rank in range(len(workspace.first_node) - 1):
        value = network.start_voltage[2 * rank]
        for node in range(workspace.first_node[rank], workspace.first_node[rank + 1]):
            e, f = load_pair(workspace.voltage, node)
            store_pair(workspace.voltage, node, select(lanes, value.real, e), select(lanes, value.imag, f))


@inline_kernel
def save_warm_start(workspace: SolverWorkspace, voltage: np.ndarray) -> None:
    """Copy lane 0's voltages to `voltage`. An unused busbar takes that of its substation's other busbar."""
    for rank in range(len(workspace.first_node) - 1):
        first, last = np.int64(workspace.first_node[rank]), np.int64(workspace.first_node[rank + 1]) - 1
        first = first if workspace.node_lanes[REACHED, first] & 1 else last
        last = last if workspace.node_lanes[REACHED, last] & 1 else first
        voltage[2 * rank] = complex(workspace.voltage[first, 0, 0], workspace.voltage[first, 1, 0])
        voltage[2 * rank + 1] = complex(workspace.voltage[last, 0, 0], workspace.voltage[last, 1, 0])


@inline_kernel
def _apply_injections(network: Network, workspace: SolverWorkspace) -> None:
    """Sum the specified power at each node, and set the voltages of PV and slack nodes to their set points."""
    gen_count, first_gen, pu_per_mw = len(network.gen_q), 2 * len(workspace.closed), 1 / network.base_mva
    load_count = len(workspace.on_second_busbar) - first_gen - gen_count
    for node in range(count_nodes(workspace)):
        store_pair(workspace.specified_power, node, broadcast(0.0), broadcast(0.0))
    for element in range(first_gen, len(workspace.on_second_busbar)):
        gen, load = element - first_gen, element - first_gen - gen_count
        if load < 0:
            p, q = (
                load_lanes(workspace.row, 2 * load_count + gen) * pu_per_mw,
                broadcast(network.gen_q[gen] * pu_per_mw),
            )
        else:
            p, q = (
                load_lanes(workspace.row, load) * -pu_per_mw,
                load_lanes(workspace.row, load_count + load) * -pu_per_mw,
            )
        for busbar in range(count_busbars(workspace, element)):
            node, lanes = workspace.element_node[element] + busbar, get_busbar_lanes(workspace, element, busbar)
            sum_p, sum_q = load_pair(workspace.specified_power, node)
            store_pair(workspace.specified_power, node, sum_p + select(lanes, p, 0.0), sum_q + select(lanes, q, 0.0))
            if load < 0 and network.gen_regulates[gen]:
                e, f = load_pair(workspace.voltage, node)
                if network.gen_is_reference[gen]:
                    phasor = network.slack_phasor[gen]
                    e, f = select(lanes, phasor.real, e), select(lanes, phasor.imag, f)
                scale = select(
                    lanes, load_lanes(workspace.row, 2 * load_count + gen_count + gen) / sqrt(e * e + f * f), 1.0
                )
                store_pair(workspace.voltage, node, e * scale, f * scale)


@inline_kernel
def _compute_mismatch(workspace: SolverWorkspace) -> Lanes:
    """S_i = V_i conj(Σ_j Y_ij V_j). Stores the mismatch, specified − S, and returns its squared norm."""
    norm = broadcast(0.0)
    for node in range(count_nodes(workspace)):
        e, f = load_pair(workspace.voltage, node)
        g, b = load_pair(workspace.admittance, workspace.slot_diagonal[node])
        real, imaginary = g * e - b * f, g * f + b * e
        for slot in range(workspace.slot_start[node], workspace.slot_start[node + 1]):
            if slot != workspace.slot_diagonal[node]:
                g, b = load_pair(workspace.admittance, slot)
                other_e, other_f = load_pair(workspace.voltage, workspace.slot_column[slot])
                real += g * other_e - b * other_f
                imaginary += g * other_f + b * other_e
        p, q = e * real + f * imaginary, f * real - e * imaginary
        store_pair(workspace.calculated_power, node, p, q)
        specified_p, specified_q = load_pair(workspace.specified_power, node)
        p = select(workspace.node_lanes[ANGLE_UNKNOWN, node], specified_p - p, 0.0)
        q = select(workspace.node_lanes[MAGNITUDE_UNKNOWN, node], specified_q - q, 0.0)
        store_pair(workspace.correction, node, p, q)
        norm += p * p + q * q
    return norm


@inline_kernel
def _build_jacobian_row(workspace: SolverWorkspace, node: int) -> None:
    """With T = V_i conj(Y_ij V_j): ∂S_i/∂θ_j = −jT and ∂S_i/∂ln|V_j| = T; the diagonal adds jS_i and S_i.

    A fixed angle or magnitude gets a row of the identity, so PQ, PV and slack nodes all use 2×2 blocks.
    """
    angle, magnitude = workspace.node_lanes[ANGLE_UNKNOWN, node], workspace.node_lanes[MAGNITUDE_UNKNOWN, node]
    e, f = load_pair(workspace.voltage, node)
    for slot in range(workspace.slot_start[node], workspace.slot_start[node + 1]):
        workspace.column_slot[workspace.slot_column[slot]] = slot
        g, b = load_pair(workspace.admittance, slot)
        other_e, other_f = load_pair(workspace.voltage, workspace.slot_column[slot])
        real, imaginary = g * other_e - b * other_f, g * other_f + b * other_e
        p, q = e * real + f * imaginary, f * real - e * imaginary
        upper = select(angle, q, 0.0), select(angle, p, 0.0)
        store_block(
            workspace.factors, slot, upper[0], upper[1], select(magnitude, 0.0 - p, 0.0), select(magnitude, q, 0.0)
        )
    p, q = load_pair(workspace.calculated_power, node)
    a, b, c, d = load_block(workspace.factors, workspace.slot_diagonal[node])
    a, b = select(angle, a - q, 1.0), select(angle, b + p, 0.0)
    c, d = select(magnitude, c + p, 0.0), select(magnitude, d + q, 1.0)
    store_block(workspace.factors, workspace.slot_diagonal[node], a, b, c, d)


@inline_kernel
def _factorise_jacobian(workspace: SolverWorkspace) -> None:
    """Block LU of the Jacobian, row by row. L has a unit diagonal; U's diagonal blocks are stored inverted."""
    factors = workspace.factors
    for node in range(count_nodes(workspace)):
        _build_jacobian_row(workspace, node)
        for slot in range(workspace.slot_start[node], workspace.slot_diagonal[node]):
            pivot = workspace.slot_column[slot]
            a, b, c, d = load_block(factors, slot)
            w, x, y, z = load_block(factors, workspace.slot_diagonal[pivot])
            a, b, c, d = a * w + b * y, a * x + b * z, c * w + d * y, c * x + d * z
            store_block(factors, slot, a, b, c, d)
            for upper in range(np.uint32(workspace.slot_diagonal[pivot] + 1), workspace.slot_start[pivot + 1]):
                target = workspace.column_slot[workspace.slot_column[upper]]
                w, x, y, z = load_block(factors, upper)
                r, s, t, u = load_block(factors, target)
                store_block(factors, target, r - a * w - b * y, s - a * x - b * z, t - c * w - d * y, u - c * x - d * z)
        a, b, c, d = load_block(factors, workspace.slot_diagonal[node])
        inverse = 1.0 / (a * d - b * c)
        store_block(
            factors, workspace.slot_diagonal[node], d * inverse, 0.0 - b * inverse, 0.0 - c * inverse, a * inverse
        )
    solve_slack_response(workspace, workspace.controls)


@inline_kernel
def _update_voltages(workspace: SolverWorkspace) -> None:
    """Solve for Δθ and Δln|V|, and apply them. (1 + jΔθ/2) / (1 − jΔθ/2) rotates a voltage without trigonometry."""
    substitute_forward(workspace, workspace.correction)
    for node in range(count_nodes(workspace) - 1, -1, -1):
        delta_angle, delta_magnitude = substitute_back(workspace, workspace.correction, node)
        half_angle_squared = 0.25 * delta_angle * delta_angle
        scale = (1.0 + delta_magnitude) / (1.0 + half_angle_squared)
        cosine, sine = (1.0 - half_angle_squared) * scale, delta_angle * scale
        e, f = load_pair(workspace.voltage, node)
        store_pair(workspace.voltage, node, e * cosine - f * sine, e * sine + f * cosine)


@inline_kernel
def _load_element_voltage(workspace: SolverWorkspace, element: int) -> Pair:
    node, lanes = workspace.element_node[element], workspace.on_second_busbar[element]
    e, f = load_pair(workspace.voltage, node)
    if lanes:
        second_e, second_f = load_pair(workspace.voltage, node + 1)
        return select(lanes, second_e, e), select(lanes, second_f, f)
    return e, f


@inline_kernel
def _weigh_line_ends(network: Network, line: int, origin: Pair, extremity: Pair, squared_current: Lanes) -> Lanes:
    """The larger weighted squared current of the two ends, from their voltages and the origin's `squared_current`."""
    (e, f), (to_e, to_f) = origin, extremity
    y_tf, y_tt = network.admittance[line, 2], network.admittance[line, 3]
    real = y_tf.real * e - y_tf.imag * f + y_tt.real * to_e - y_tt.imag * to_f
    imaginary = y_tf.real * f + y_tf.imag * e + y_tt.real * to_f + y_tt.imag * to_e
    at_origin = squared_current * network.squared_end_weight[line, 0]
    at_extremity = (real * real + imaginary * imaginary) * network.squared_end_weight[line, 1]
    if network.is_power_rated[line]:
        at_origin *= e * e + f * f
        at_extremity *= to_e * to_e + to_f * to_f
    return maximum(at_origin, at_extremity)


@inline_kernel
def _compute_line_flows(network: Network, workspace: SolverWorkspace, at_both_ends: bool) -> None:
    """I = y_ff V_f + y_ft V_t, at each line's origin. The loading is that of the worse end if `at_both_ends`."""
    line_count, peak = len(workspace.closed), broadcast(0.0)
    for line in range(line_count):
        e, f = _load_element_voltage(workspace, line)
        to_e, to_f = _load_element_voltage(workspace, line_count + line)
        y_ff, y_ft = network.admittance[line, 0], network.admittance[line, 1]
        real = select(workspace.closed[line], y_ff.real * e - y_ff.imag * f + y_ft.real * to_e - y_ft.imag * to_f, 0.0)
        imaginary = select(
            workspace.closed[line], y_ff.real * f + y_ff.imag * e + y_ft.real * to_f + y_ft.imag * to_e, 0.0
        )
        squared_current = real * real + imaginary * imaginary
        if at_both_ends:
            worse_end = _weigh_line_ends(network, line, (e, f), (to_e, to_f), squared_current)
            squared_current = select(workspace.closed[line], worse_end, 0.0)
        loading = sqrt(squared_current) * network.inverse_limit[line]
        store_lanes(workspace.loading, line, loading)
        store_lanes(workspace.power, line, (e * real + f * imaginary) * network.base_mva)
        peak = maximum(peak, loading)
    store_lanes(workspace.peak, 0, peak)


@inline_kernel
def _iterate_newton(workspace: SolverWorkspace, lanes: int, has_factors: bool, tolerance: float) -> int:
    """Iterate on `lanes`, reusing the LU factors while the mismatch falls quickly. Returns the converged lanes.

    A lane counts as diverged once two full Newton steps have increased its mismatch.
    """
    previous_norm, factorisation_count, was_newton, has_risen = broadcast(np.inf), 0, False, 0
    while True:
        norm = add_reference_mismatch(workspace, workspace.controls, _compute_mismatch(workspace))
        unsolved = lanes & compare_greater(norm, tolerance * tolerance)
        rising = unsolved & compare_greater(norm, previous_norm) if was_newton else 0
        slow = unsolved & compare_greater(norm, previous_norm * FACTOR_REUSE_RATIO**2)
        lanes &= ~(
            rising & has_risen
            | compare_greater(norm, 1e16)
            | (slow if factorisation_count == MAX_FACTORISATIONS else 0)
        )
        has_risen |= rising
        if not unsolved & lanes:
            break
        was_newton = not has_factors or slow & lanes != 0
        if was_newton:
            _factorise_jacobian(workspace)
            factorisation_count, has_factors = factorisation_count + 1, True
        distribute_slack(workspace, workspace.controls)
        _update_voltages(workspace)
        previous_norm = norm
    if not has_factors:  # converged without an iteration: the next call still expects factors
        _factorise_jacobian(workspace)
    return lanes


@inline_kernel
def _enforce_q_limits(
    workspace: SolverWorkspace, controls: GeneratorControls | None, lanes: int, tolerance: float
) -> int:
    """Solve `lanes` again until no PV node is beyond its reactive limits. Returns the lanes that still converge.

    As in pandapower, a limited node does not return to voltage control within one power flow.
    """
    if controls is None:
        return lanes
    is_limited = False
    while limit_reactive_power(workspace, controls, lanes):
        lanes, is_limited = _iterate_newton(workspace, lanes, False, tolerance), True
    if is_limited:
        restore_pv_nodes(workspace, controls)
        _factorise_jacobian(workspace)  # the next call expects the factors of the unlimited system
    return lanes


@kernel
def solve_power_flow(
    network: Network, workspace: SolverWorkspace, lanes: int, has_factors: bool, tolerance: float
) -> int:
    """Solve `lanes` from `workspace.voltage`, on the last call's factors if `has_factors`. Returns the solved lanes.

    A warm start can diverge after two busbars with distant angles are joined, so a failed lane gets a cold start.
    """
    solved = 0
    for is_cold in (False, True):
        if is_cold:
            _load_cold_start(network, workspace, lanes & ~solved)
        _apply_injections(network, workspace)
        apply_controls(network, workspace, workspace.controls)
        solved = _iterate_newton(workspace, lanes, has_factors and not is_cold, tolerance)
        if solved == lanes:
            break
    solved = _enforce_q_limits(workspace, workspace.controls, solved, tolerance)
    if len(network.squared_end_weight):  # a constant argument gives each case a loop without the branch
        _compute_line_flows(network, workspace, True)
    else:
        _compute_line_flows(network, workspace, False)
    return solved
