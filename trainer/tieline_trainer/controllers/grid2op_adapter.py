"""Runs a controller as a Grid2Op agent."""

from collections import defaultdict
from typing import Any

import numpy as np
from grid2op.Agent import BaseAgent
from grid2op.Rules import AlwaysLegal

from tieline_sim.model.actions import ActionSpace
from tieline_sim.model.case import Case
from tieline_sim.model.observations import GridState, ObservationSpec
from tieline_sim.model.voltage import fill_unused_busbars
from tieline_trainer.controllers.base import Controller
from tieline_trainer.controllers.grid2op_mapping import check_environment, check_flows, check_limits, match_elements


class ControllerAgent(BaseAgent):
    """Sends a controller's switchings, and the reclosing that Grid2Op leaves to its agents.

    One illegal part would cancel a whole action, so parts that the environment's parameters forbid are omitted.

    Args:
        env: A Grid2Op environment. It is refused unless it has the elements, limits and power flow of `case`.
        case: The case that `controller` was made for.
        controller: Selects the switchings.
    """

    def __init__(self, env: Any, case: Case, controller: Controller) -> None:
        check_environment(env)
        super().__init__(env.action_space)
        grid, rules, parameters = case.grid, case.rules, env.parameters
        self.case, self.controller = case, controller
        self._spec, self._actions = ObservationSpec(grid), ActionSpace(grid)
        self._indices = match_elements(env, case)
        self._max_substations, self._max_lines = parameters.MAX_SUB_CHANGED, parameters.MAX_LINE_STATUS_CHANGED
        self._has_cooldowns = True
        if isinstance(env._game_rules.legal_action, AlwaysLegal):  # which counts cooldowns, and enforces none
            self._max_substations, self._max_lines = grid.substations, grid.lines
            self._has_cooldowns = any((rules.trip_wait, rules.substation_cooldown, rules.line_cooldown))
        self.reset(None)
        # After the end of an episode, `env.get_thermal_limit` and `env.get_obs` raise an error.
        check_limits(case, env.backend.get_thermal_limit()[self._indices.lines])
        if (obs := env.current_obs).line_status.any():  # the observation of a blackout has no flows
            check_flows(case, self._read_state(obs), obs.a_or[self._indices.lines])

    def reset(self, obs: Any) -> None:
        # Grid2Op shows no busbar for the ends of an open line, so this stores the busbars to reclose them on.
        self._busbar = np.zeros(len(self._indices.positions), bool)
        self.interventions = 0
        if obs is not None:  # a runner builds its own environment
            check_limits(self.case, obs.thermal_limit[self._indices.lines])

    def observe(self, obs: Any) -> np.ndarray:
        """Tieline's global observation, from Grid2Op's."""
        return self._spec.encode(self._read_state(obs))

    def act(self, observation: Any, reward: float = 0.0, done: bool = False) -> Any:
        if observation.current_step == 0:
            self.reset(observation)
        self._busbar = self._read_busbars(observation)
        switchings, step = np.zeros((0, 2), np.int64), observation.current_step
        if self.controller.gate.is_open(observation.rho.max(), self._busbar.any(), step):
            switchings = self.controller.decide(self.observe(observation)[None], np.array([step]))[0]
        return self.build_action(observation, switchings)

    def build_action(self, obs: Any, switchings: np.ndarray) -> Any:
        """The Grid2Op action for `switchings` (k, 2), with the reconnections that are due."""
        commands: dict[str, dict[int, int]] = defaultdict(dict)
        if len(switchings):
            state, switched_count = self._read_state(obs)._replace(busbar=self._busbar), 0
            for switching in switchings:
                if switched_count < self._max_substations and self._actions.is_effective(state, switching):
                    self._actions.apply_action(state, switching)
                    for name, values in self._actions.build_grid2op_commands(state, switching).items():
                        commands[name] |= values
                    switched_count += 1
            self.interventions += switched_count
        if self.case.rules.reclose and not (closed := obs.line_status[self._indices.lines]).all():
            due = np.flatnonzero(~closed & (self._read_waits(obs) == 0))[: self._max_lines]
            # Giving an open line's ends a busbar recloses it.
            commands["set_bus"] |= {end: int(self._busbar[end]) + 1 for end in (*due, *(due + self.case.grid.lines))}
        action = self.action_space()
        if busbars := commands["set_bus"]:
            positions = self._indices.positions
            action.set_bus = [(int(positions[element]), busbar) for element, busbar in sorted(busbars.items())]
        return action

    def _read_state(self, obs: Any) -> GridState:
        angle = (obs.hour_of_day + obs.minute_of_hour / 60) * np.pi / 12
        lines, gens, loads, substations, _ = self._indices
        return GridState(
            loading=obs.rho[lines],
            power=obs.p_or[lines],
            closed=obs.line_status[lines],
            overloaded=obs.timestep_overflow[lines],
            wait=self._read_waits(obs),
            busbar=self._read_busbars(obs),
            cooldown=obs.time_before_cooldown_sub[substations] * self._has_cooldowns,
            load_p=np.concatenate([obs.load_p, obs.storage_power])[loads],
            load_q=np.concatenate([obs.load_q, np.zeros_like(obs.storage_power)])[loads],
            gen_p=(obs.gen_p - obs.gen_p_delta)[gens],  # the schedule, without the losses that the slack covers
            gen_v=obs.gen_v[gens] / self.case.substation_kv[self.case.grid.gen_substation],
            clock=np.array([np.sin(angle), np.cos(angle)]),
            voltage=self.read_voltage(obs),
        )

    def read_voltage(self, obs: Any) -> np.ndarray:
        """`GridState.voltage`, from the voltages that Grid2Op gives at the ends of lines and at generators."""
        indices = self._indices
        kilovolts = np.concatenate([obs.v_or[indices.lines], obs.v_ex[indices.lines], obs.gen_v[indices.gens]])
        topology = obs.topo_vect[indices.positions[: len(kilovolts)]]
        elements = np.flatnonzero(topology > 0)
        substations, busbars = self.case.grid.element_substation[elements], topology[elements] - 1
        voltage = np.zeros((self.case.grid.substations, 2))
        voltage[substations, busbars] = kilovolts[elements] / self.case.substation_kv[substations]
        return fill_unused_busbars(voltage)

    def _read_waits(self, obs: Any) -> np.ndarray:
        """Steps until each line may be reclosed. Grid2Op's first observation omits a maintenance that is under way."""
        maintenance_steps = obs.duration_next_maintenance * (obs.time_next_maintenance == 0)
        return np.maximum(obs.time_before_cooldown_line * self._has_cooldowns, maintenance_steps)[self._indices.lines]

    def _read_busbars(self, obs: Any) -> np.ndarray:
        topology = obs.topo_vect[self._indices.positions]
        return np.where(topology > 0, topology == 2, self._busbar)
