"""The workloads of the peer libraries, each with its fastest known settings."""

import numpy as np
from grid2op.Backend import PandaPowerBackend
from lightsim2grid import LightSimBackend
from lightsim2grid.algorithm import AlgorithmType
from lightsim2grid.contingencyAnalysis import ContingencyAnalysisCPP
from lightsim2grid.lightEnv import LightEnv, Protections
from lightsim2grid.timeSerie import TimeSeriesCPP

from benchmarks.speed.timing import measure_rate
from tieline_sim.kernels.newton import TOLERANCE
from tieline_trainer.controllers.base import DoNothingController
from tieline_trainer.evaluation.grid2op_engine import Grid2OpEngine
from tieline_trainer.grid2op_agent import ControllerAgent

ALGORITHMS = [AlgorithmType.NRSing_KLU, AlgorithmType.FDPF_XB_KLU, AlgorithmType.FDPF_BX_KLU]
MAX_ITERATIONS = 30  # the decoupled methods need more than the default


def get_tolerance_mva(case):
    """The twin's tolerance, in MVA. LightSim2Grid applies it to the maximum mismatch, which is looser."""
    return TOLERANCE * case.grid.base_mva


def build_lightsim_engine(case):
    """No forecasts, opponent, redispatching or reward, and each power flow warm-started."""
    engine = Grid2OpEngine(case, backend=LightSimBackend(tol=get_tolerance_mva(case)))
    engine.env.backend.initdc = False
    return _set_parameters(engine, ENV_DOES_REDISPATCHING=False)


def build_pandapower_engine(case):
    """Also without trips, because pandapower's model of the 118-bus grid is overloaded at the first step."""
    engine = Grid2OpEngine(case, backend=PandaPowerBackend(lightsim2grid=False, with_numba=True))
    return _set_parameters(engine, ENV_DOES_REDISPATCHING=False, NO_OVERFLOW_DISCONNECTION=True)


def _set_parameters(engine, **overrides):
    parameters = engine.env.parameters
    for name, value in overrides.items():
        setattr(parameters, name, value)
    engine.env.change_parameters(parameters)
    return engine


def measure_grid2op_steps(engine, scenario, max_steps):
    no_op = engine.env.action_space()

    def run_workload():
        return next((step for step in range(1, max_steps) if engine.env.step(no_op)[2]), max_steps - 1)

    return measure_rate(run_workload, lambda: engine.reset(scenario))


def _split_injections(engine, rows):
    load_p, load_q, gen_p, gen_v = (rows[:, part].astype(float) for part in engine.case.grid.row_slices.values())
    loads = engine.env.n_load
    return [np.ascontiguousarray(array) for array in (load_p[:, :loads], load_q[:, :loads], gen_p, gen_v)]


def measure_light_env_steps(engine, scenario):
    engine.reset(scenario)
    grid, rules = engine.case.grid, engine.case.rules
    env, protections = LightEnv(engine.env.backend._grid), Protections()
    protections.set_thermal_limit_or(engine.env.get_thermal_limit().astype(float) / 1000)
    protections.set_thermal_limit_ex(np.full(grid.lines, 1e9))
    protections.set_max_line_time_step_overflow(np.full(grid.lines, rules.overload_steps, np.int32))
    env.protections, env.tol = protections, get_tolerance_mva(engine.case)
    env.assign_time_series(*_split_injections(engine, scenario.rows))
    return measure_rate(
        lambda: next(step for step in range(1, len(scenario.rows) + 1) if any(env.step(0)[2:4])), env.reset
    )


def _build_batch_solver(solver_class, engine):
    grid = engine.env.backend._grid.copy()
    grid.change_algorithm(AlgorithmType.FDPF_XB_KLU)  # which prepares what the decoupled methods need
    return solver_class(grid)


def _measure_fastest_algorithm(engine, solver, compute, expected):
    """The best rate among the algorithms that give the twin's loadings, to 1e-4, in 99 % of the flows."""
    rates, kiloamperes = [], engine.env.get_thermal_limit() / 1000
    solved = np.isfinite(expected).all(axis=1)

    def run_workload():
        compute(engine.env.backend.V.copy(), MAX_ITERATIONS, get_tolerance_mva(engine.case))
        solver.compute_flows()
        return len(expected)

    for algorithm in ALGORITHMS:
        solver.change_algorithm(algorithm)
        if hasattr(solver, "add_all_n1"):
            solver.add_all_n1()
        run_workload()
        errors = np.abs(solver.get_flows() / kiloamperes - expected)[solved].max(axis=1)
        if np.mean(errors < 1e-4) >= 0.99:
            rates.append(measure_rate(run_workload))
    if not rates:
        raise RuntimeError(f"none of LightSim2Grid's algorithms gives the twin's loadings on {engine.case.name}")
    return max(rates)


def measure_time_series_flows(engine, scenario, expected):
    engine.reset(scenario)
    solver = _build_batch_solver(TimeSeriesCPP, engine)
    load_p, load_q, gen_p, _ = _split_injections(engine, scenario.rows)
    series = gen_p, np.zeros((len(gen_p), 0)), load_p, load_q
    return _measure_fastest_algorithm(engine, solver, lambda *start: solver.compute_Vs(*series, *start), expected)


def measure_contingencies(engine, scenario, expected):
    engine.reset(scenario)
    solver = _build_batch_solver(ContingencyAnalysisCPP, engine)
    return _measure_fastest_algorithm(engine, solver, solver.compute, expected)


def measure_simulated_actions(engine, scenario, switchings):
    engine.env.reactivate_forecast()
    obs, agent = engine.reset(scenario), ControllerAgent(engine.env, engine.case, DoNothingController())
    actions = []
    for switching in switchings:
        agent.reset(obs)
        actions.append(agent.build_action(obs, switching[None]))
    result = measure_rate(lambda: len([obs.simulate(action, time_step=0) for action in actions]))
    engine.env.deactivate_forecast()
    return result
