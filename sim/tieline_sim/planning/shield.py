"""The shield: the coordinator simulates the agents' proposals on the twin, and grants the best."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from tieline_sim.model.actions import NO_OP, ActionSpace
from tieline_sim.model.case import Case
from tieline_sim.model.observations import GridState, ObservationSpec, locate_region_observation
from tieline_sim.planning.beam_search import list_single_region_actions, search_joint_actions
from tieline_sim.planning.congestion_cost import SCREENING_TOLERANCE, compute_congestion_cost
from tieline_sim.planning.preventive_action import select_preventive_action
from tieline_sim.planning.screening import CandidateScreener
from tieline_sim.simulation.one_step import OneStepSimulator
from tieline_wire.bundle.inference import OnnxModel
from tieline_wire.bundle.manifest import Manifest
from tieline_wire.common.errors import UserError

_FINALIST_COUNT = 6  # simulated under the rules and valued, in addition to no-op and the policy's action
# In units of the congestion cost.
_SWITCHING_COST = 0.005
_OVERLOAD_STEP_COST = 0.05  # for each step that a line which stays overloaded has been overloaded
_TRIP_COST = 0.5
_NEARLY_OVERLOADED = 0.995  # leaves a margin for the next step's injections
_COST_WEIGHT = 0.3  # against the learned value, which is inaccurate in states that training seldom visited


class Shield:
    """Joint actions are arrays with an index into each region's action space; 0 is no-op."""

    def __init__(self, directory: Path, manifest: Manifest, case: Case) -> None:
        if manifest.value is None:
            raise UserError(
                "--shield needs a value model, and this bundle has none: train MAPPO with --appraisal above 0"
            )
        grid, regions = case.grid, manifest.regions
        self._spec = spec = ObservationSpec(grid)
        self._report_index = np.concatenate([locate_region_observation(grid, region) for region in regions])
        self._rules, self._threatened, self._trust = case.rules, manifest.threatened, manifest.trust
        if max(self._threatened, default=-1) >= grid.lines:
            raise UserError(f"{directory} lists a threatened line that {case.name} does not have")
        self._action_space = ActionSpace(grid, np.concatenate([region.switchings for region in regions]))
        self._region_offsets = np.cumsum([0, *(region.action_count for region in regions[:-1])])
        self._screener = CandidateScreener(case, SCREENING_TOLERANCE)
        self._simulator = OneStepSimulator(case, _FINALIST_COUNT)
        self._value_input_size = spec.slices[list(regions[0].layout)[-1]].stop  # the blocks that the bundle knows
        self._value = OnnxModel(directory, manifest.value, {"observation": (self._value_input_size,)}, {"value": (1,)})
        # Load the kernels now, and not in the first step that needs them.
        self._simulator.simulate_step(np.zeros((0, spec.size)), np.zeros((0, 0, 2)))
        self._compute_screening_costs(spec.decode(np.zeros(spec.size)), np.zeros((0, len(regions)), np.int64))

    def select_actions(
        self, reports: Sequence[np.ndarray], proposals: Sequence[Sequence[int]], policy_action: np.ndarray
    ) -> np.ndarray:
        """The joint action to grant, given every region's observation and proposals, and the policy's joint action.

        A candidate that causes a blackout is refused. If every candidate does, the result is no-op.
        """
        observation = np.zeros(self._spec.size, np.float32)
        observation[self._report_index] = np.concatenate(reports)
        state = self._spec.decode(observation)
        granted = self._select_remedial_action(state, proposals, policy_action)
        if self._threatened and state.closed.all() and state.loading.max() < 1:
            candidates = np.vstack([granted, np.zeros_like(granted), list_single_region_actions(proposals)])
            switchings = self._decode_legal_actions(state, candidates)
            return candidates[select_preventive_action(self._screener, state, switchings, self._threatened)]
        return granted

    def _select_remedial_action(
        self, state: GridState, proposals: Sequence[Sequence[int]], policy_action: np.ndarray
    ) -> np.ndarray:
        """The policy's action if it is safe, and otherwise the candidate with the highest value."""
        candidates = np.vstack([np.zeros_like(policy_action), policy_action])
        values, is_safe = self._evaluate_candidates(state, candidates)
        if is_safe[1]:
            return policy_action
        values[1] += self._trust
        finalists = search_joint_actions(proposals, partial(self._compute_screening_costs, state), _FINALIST_COUNT)
        if len(finalists):
            values = np.append(values, self._evaluate_candidates(state, finalists)[0])
        return np.vstack([candidates, finalists])[values.argmax()]

    def _decode_legal_actions(self, state: GridState, candidates: np.ndarray) -> np.ndarray:
        """(candidates, regions, 2), with no-op in place of each illegal action."""
        switchings = self._action_space.actions[self._region_offsets + candidates]
        switchings[~self._action_space.is_legal(state, switchings)] = NO_OP
        return switchings

    def _compute_screening_costs(self, state: GridState, candidates: np.ndarray) -> np.ndarray:
        """Each candidate's cost, from one power flow. Moving an overload to another line delays a trip."""
        constraints = self._screener.screen_candidates(state, self._decode_legal_actions(state, candidates))
        loading = constraints[:, : len(state.loading)]
        overload_steps = ((loading >= _NEARLY_OVERLOADED) * (state.overloaded + 1)).max(axis=1)
        trips = (overload_steps > self._rules.overload_steps) | (loading.max(axis=1) > self._rules.hard_limit)
        cost = _compute_cost(constraints, candidates) + _OVERLOAD_STEP_COST * np.maximum(overload_steps - 1, 0)
        return cost + _TRIP_COST * trips

    def _evaluate_candidates(self, state: GridState, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value of each candidate's next state, and whether it is safe: no trip, lasting overload or violation.

        With every line in service, the first step of an overload is tolerated. Overriding the policy at once leads to
        topologies that it was not trained on, and so to more blackouts later.
        """
        observations = np.broadcast_to(self._spec.encode(state), (len(candidates), self._spec.size))
        outcomes, blackout = self._simulator.simulate_step(observations, self._decode_legal_actions(state, candidates))
        after = self._spec.decode(outcomes)
        values = self._value.run(["value"], {"observation": outcomes[:, : self._value_input_size]})[0][:, 0]
        constraints = self._screener.get_constraint_loadings(state, after)
        values = values - _COST_WEIGHT * _compute_cost(constraints, candidates)
        tolerated_overload_steps = int(self._rules.overload_steps > 1 and state.closed.all())
        is_safe = ~blackout & (after.closed >= state.closed).all(axis=1)
        is_safe &= after.overloaded.max(axis=1) <= tolerated_overload_steps
        is_safe &= (constraints[:, len(state.loading) :] < 1).all(axis=1)
        return np.where(blackout | np.isnan(values), -np.inf, values), is_safe


def _compute_cost(loading: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    return compute_congestion_cost(loading) + _SWITCHING_COST * (candidates > 0).sum(axis=1)
