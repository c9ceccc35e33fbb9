"""`--engine grid2op`: whole episodes in a real Grid2Op environment, under its rules, with LightSim2Grid's flows."""

import warnings
from datetime import timedelta
from typing import Any

import grid2op
import numpy as np
from grid2op.Chronics import GridValue
from grid2op.Opponent import get_kwargs_no_opponent
from grid2op.Reward import ConstantReward
from lightsim2grid import LightSimBackend

from tieline_sim.cases.built_in import BUILT_IN
from tieline_sim.cases.loading import load_case
from tieline_sim.model.case import Case
from tieline_sim.model.scenario import Scenario
from tieline_sim.model.voltage import compute_violations, find_min_voltage
from tieline_sim.powerflow.twin import Twin
from tieline_sim.simulation.episode_batch import compute_scenario_band
from tieline_sim.simulation.metrics import EpisodeResult
from tieline_sim.simulation.outages import check_opponent, create_opponent_rng, get_maintenance
from tieline_trainer.controllers.grid2op_adapter import ControllerAgent
from tieline_trainer.controllers.grid2op_mapping import UNLIMITED_AMPERES, compute_limit_amperes
from tieline_wire.common.errors import UserError


class ScenarioFeed(GridValue):
    """Grid2Op chronics that supply the rows of a `Scenario`, whatever its file format."""

    MULTI_CHRONICS = False

    def __init__(self, case: Case, path: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._case = case
        base_scenario = Scenario("", np.tile(case.grid.default_row, (2, 1)), self.start_datetime, self.time_interval)
        self.load(base_scenario, base_scenario.maintenance)

    def load(self, scenario: Scenario, maintenance: np.ndarray) -> None:
        """Set the scenario and the maintenance of the next `reset`."""
        grid = self._case.grid
        load_p, load_q, gen_p, gen_v = (scenario.rows[:, columns] for columns in grid.row_slices.values())
        is_load = np.array(self._case.load_tables) == "load"
        if load_p[:, ~is_load].any():
            raise UserError(f"scenario {scenario.name} schedules storage, which Grid2Op leaves to its agent")
        self._injections = {"load_p": load_p[:, is_load], "load_q": load_q[:, is_load], "prod_p": gen_p}
        self._gen_kv = (gen_v * self._case.substation_kv[grid.gen_substation]).astype(np.float32)
        self._scenario, self.time_interval = scenario, scenario.interval
        # Grid2Op detects an outage by its rising edge, so a row is prepended for an outage that starts at row 0.
        is_out = np.zeros((1 + len(scenario.rows), grid.lines), np.int32)
        for line, first_row, end_row in maintenance:
            is_out[1 + max(first_row, 0) : 1 + max(end_row, 0), line] = 1
        self._maintained = is_out[1:].astype(bool)
        self.maintenance_time, self.maintenance_duration = np.full_like(is_out[1:], -1), np.zeros_like(is_out[1:])
        for line in set(maintenance[:, 0]):
            self.maintenance_time[:, line] = self.get_maintenance_time_1d(is_out[:, line])[1:]
            self.maintenance_duration[:, line] = self.get_maintenance_duration_1d(is_out[:, line])[1:]
        self._no_hazards = np.zeros(grid.lines, np.int32)

    def initialize(self, *orders: Any, **names: Any) -> None:
        self.curr_iter = 0

    def next_chronics(self) -> None:
        self.curr_iter = 0

    def check_validity(self, backend: Any) -> None:
        """Scenarios are checked when they are read."""

    def max_timestep(self) -> int:
        return self._scenario.horizon

    def done(self) -> bool:
        return self.curr_iter > self._scenario.horizon

    def load_next(self) -> tuple:
        row = self.curr_iter
        self.curr_iter += 1
        self.current_datetime = self._scenario.start + row * self.time_interval
        changes: dict[str, Any] = {"injection": {name: rows[row].copy() for name, rows in self._injections.items()}}
        if self._maintained[row].any():
            changes["maintenance"] = self._maintained[row]
        waits = self.maintenance_time[row].copy(), self.maintenance_duration[row].copy(), self._no_hazards.copy()
        return self.current_datetime, changes, *waits, self._gen_kv[row].copy()


class Grid2OpEngine:
    """With an `opponent_seed`, maintenance is sampled as on the other engines, and Grid2Op's own opponent attacks."""

    def __init__(self, case: Case, opponent_seed: int | None = None, backend: Any = None) -> None:
        built_in_name = next(
            (name for name, entry in BUILT_IN.items() if entry.grid2op_name == case.grid2op_name), None
        )
        if built_in_name is None:
            raise UserError(f"--engine grid2op plays the built-in cases only, and {case.name} is not one of them")
        if opponent_seed is not None and case.opponent != load_case(built_in_name).opponent:
            raise UserError(f"--engine grid2op plays Grid2Op's own opponent, and {case.name} describes another")
        self.case, self.opponent_seed = case, opponent_seed
        with warnings.catch_warnings(action="ignore"):  # the warning about test=True
            self.env = env = grid2op.make(
                case.grid2op_name,
                test=True,
                backend=backend or LightSimBackend(),
                chronics_class=ScenarioFeed,
                data_feeding_kwargs={"case": case},
                reward_class=ConstantReward,
                **(get_kwargs_no_opponent() if opponent_seed is None else {}),
            )
        env.deactivate_forecast()
        # A case's file may change the built-in rules and limits.
        parameters, rules = env.parameters, case.rules
        parameters.NB_TIMESTEP_OVERFLOW_ALLOWED = rules.overload_steps
        parameters.NB_TIMESTEP_RECONNECTION = rules.trip_wait
        parameters.NB_TIMESTEP_COOLDOWN_SUB = rules.substation_cooldown
        parameters.NB_TIMESTEP_COOLDOWN_LINE = rules.line_cooldown
        parameters.HARD_OVERFLOW_THRESHOLD = rules.hard_limit
        parameters.MAX_SUB_CHANGED, parameters.MAX_LINE_STATUS_CHANGED = case.grid.substations, case.grid.lines
        env.change_parameters(parameters)
        env.set_thermal_limit(np.full(case.grid.lines, UNLIMITED_AMPERES))  # the set points may exceed a hard limit
        env.reset()  # applies the parameters
        env.set_thermal_limit(compute_limit_amperes(case))

    def reset(self, scenario: Scenario) -> Any:
        """Grid2Op's observation of the scenario's first row."""
        rng = create_opponent_rng(self.opponent_seed, scenario)
        self.env.chronics_handler.real_data.load(scenario, get_maintenance(scenario, rng))
        if rng is None:
            return self.env.reset()
        check_opponent(self.case, scenario)
        self.env.reset()  # Grid2Op's opponent plans its attacks for the previous episode's length
        return self.env.reset(seed=int(rng.integers(2**31)))

    def run_episode(self, scenario: Scenario, agent: ControllerAgent) -> EpisodeResult:
        try:
            obs = self.reset(scenario)
        except grid2op.Exceptions.Grid2OpException as error:
            raise UserError(f"Grid2Op cannot start scenario {scenario.name}: {error}") from None
        agent.reset(obs)
        peaks, voltages, done, blackout = [obs.rho.max()], [agent.read_voltage(obs)], False, False
        while not done:
            obs, _, done, info = self.env.step(agent.act(obs))
            if info["is_illegal"] or info["is_ambiguous"]:
                raise RuntimeError(f"Grid2Op refused step {len(peaks)} of {scenario.name}: {info['exception']}")
            if not (blackout := done and bool(info["exception"])):
                peaks.append(obs.rho.max())
                voltages.append(agent.read_voltage(obs))
        steps, step_peaks = len(peaks) - 1 + blackout, np.array(peaks[1:], float)
        voltage, band = np.array(voltages), compute_scenario_band(self.case, Twin(self.case.grid), scenario)
        return EpisodeResult(
            name=scenario.name,
            steps=steps,
            horizon=scenario.horizon,
            blackout=blackout,
            overloaded_steps=int((step_peaks >= 1).sum()),
            excess=float(np.maximum(step_peaks - 1, 0).sum()),
            peak_loading=float(max(peaks)),
            interventions=agent.interventions,
            days=steps * scenario.interval / timedelta(days=1),
            voltage_violation_steps=int(compute_violations(voltage[1:], band).any(axis=1).sum()),
            min_voltage_pu=find_min_voltage(voltage),
        )
