"""Tieline's rules against Grid2Op's, and the agent and engine that run there."""

from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from grid2op.Runner import Runner

from tests.support.grid2op_environments import make_environment
from tests.support.lockstep import find_disagreement, run_lockstep
from tieline_sim.cases.loading import load_case
from tieline_sim.kernels.state import NEVER
from tieline_sim.model.action_types.busbar_switching import encode_patterns
from tieline_sim.model.actions import ActionSpace
from tieline_sim.model.observations import ObservationSpec
from tieline_sim.powerflow.twin import Twin
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.vector_simulator import build_vector_simulator
from tieline_trainer.controllers.base import DoNothingController
from tieline_trainer.evaluation.evaluate import evaluate_controller, run_on_engine
from tieline_trainer.evaluation.grid2op_engine import Grid2OpEngine
from tieline_trainer.evaluation.loading import load_controller
from tieline_trainer.grid2op_agent import BundleAgent, ControllerAgent
from tieline_wire.bundle.manifest import Gate
from tieline_wire.common.errors import UserError

CASES = ["bus14", "bus36", "bus36-icaps", "bus118"]


@cache
def get_engine(name):
    return Grid2OpEngine(load_case(name))


@cache
def get_stock_environment(name):
    return make_environment(load_case(name).grid2op_name)


def slice_scenario(scenario, start, steps, maintenance=()):
    rows, start_time = scenario.rows[start : start + steps + 1], scenario.start + start * scenario.interval
    return replace(scenario, rows=rows, start=start_time, maintenance=np.array(maintenance, np.int64).reshape(-1, 3))


class OverloadingController:
    """Overloads a line with a split, and tries to undo it while that is forbidden. After the trip it joins the
    substation, and then moves the open line's ends to other busbars."""

    gate = Gate(None, 0)

    def __init__(self, case, seed, overload):
        grid = case.grid
        self.twin, self.slices = Twin(grid), ObservationSpec(grid).slices
        small = [i for i, elements in enumerate(grid.substation_elements) if len(elements) <= 9]
        self.switchings, self.rng = ActionSpace.build(grid, small).actions, np.random.default_rng(seed)
        self.overload = overload

    def decide(self, observations, steps):
        row, busbar, closed = (observations[0, self.slices[name]] for name in ("row", "busbar", "closed"))
        if steps[0] % 20 == 0:
            candidates = self.rng.choice(self.switchings, (200, 1))
            peaks = self.twin.screen(row, busbar, closed, candidates).max(axis=1)
            return candidates[[np.abs(peaks - self.overload).argmin()]]
        split = np.flatnonzero(encode_patterns(self.twin.grid, busbar))
        if not closed.all() and not len(split):
            grid = self.twin.grid
            end = closed.argmin() + grid.lines * self.rng.integers(2)
            substation, pattern = self.switchings.T
            moving = (substation == grid.element_substation[end]) & (pattern >> grid.element_local_index[end] & 1 == 1)
            candidates = self.switchings[moving, None]
            peaks = self.twin.screen(row, busbar, closed, candidates).max(axis=1)
            return candidates[[peaks.argmin()]] if (peaks < 1.5).any() else np.zeros((1, 0, 2), np.int64)
        is_in_cooldown = observations[0, self.slices["cooldown"]].any()
        return np.array(
            [(substation, 0) for substation in split if is_in_cooldown or not closed.all()], np.int64
        ).reshape(1, -1, 2)


def count_lockstep_events(engine, scenario, controller, simulator=None):
    slices, events, previous = ObservationSpec(engine.case.grid).slices, Counter(), None
    for state in run_lockstep(engine, scenario, controller, simulator):
        assert find_disagreement(slices, state) is None, f"step {state.step}"
        if state.twin is not None:
            current = {name: state.twin[block] for name, block in slices.items()}
            if previous:
                events["opened"] += (current["closed"] < previous["closed"]).sum()
                events["reclosed"] += (current["closed"] > previous["closed"]).sum()
                moved = (current["busbar"] != previous["busbar"])[: 2 * len(current["closed"])].reshape(2, -1)
                events["open end moved"] += (moved & (current["closed"] == 0)).sum()
            events["cooldown"] += current["cooldown"].any()
            previous = current
    events["steps"] = state.step
    return events


@pytest.mark.parametrize("name", CASES)
def test_trips_cooldowns_and_reclosing_agree_step_by_step(name):
    engine, events = get_engine(name), Counter()
    scenario = load_scenarios(engine.case, None, 1)[0]
    for seed, overload in enumerate([1.02, 1.05, 1.1, 1.2, 1.5, 2.1] * 2):
        events += count_lockstep_events(
            engine, slice_scenario(scenario, 20 * seed, 60), OverloadingController(engine.case, seed, overload)
        )
    assert events["opened"] >= 3 and events["reclosed"] and events["open end moved"]
    assert bool(events["cooldown"]) == bool(engine.case.rules.substation_cooldown)


@pytest.mark.parametrize(("seed", "overload"), [(1, 1.05), (27, 1.2), (38, 1.1)])
def test_joining_busbars_whose_angles_are_far_apart_is_no_blackout(seed, overload):
    engine = get_engine("bus118")
    scenario = slice_scenario(load_scenarios(engine.case, None, 1)[0], 5 * seed, 40)
    assert count_lockstep_events(engine, scenario, OverloadingController(engine.case, seed, overload))["steps"] > 4


@pytest.mark.parametrize("name", CASES)
def test_planned_maintenance_agrees_step_by_step(name):
    engine = get_engine(name)
    grid, scenario = engine.case.grid, load_scenarios(engine.case, None, 1)[0]
    base_topology = np.zeros(len(grid.element_substation)), np.ones(grid.lines)
    first, second = np.argsort(Twin(grid).contingencies(scenario.rows[0], *base_topology).max(axis=1))[:2]
    # From the first row, again after a short break, and up to the last row.
    plan = [(first, 0, 6), (first, 9, 15), (second, 22, 28), (first, 35, 41)]
    events = count_lockstep_events(engine, slice_scenario(scenario, 0, 40, plan), DoNothingController())
    assert (events["steps"], events["opened"], events["reclosed"]) == (40, 3, 3)


def test_an_attack_keeps_its_line_out_as_long_as_in_grid2op():
    engine = Grid2OpEngine(load_case("bus36-icaps"), opponent_seed=3)
    scenario = slice_scenario(load_scenarios(engine.case, None, 1)[0], 0, 280)
    agent, obs, done = ControllerAgent(engine.env, engine.case, DoNothingController()), engine.reset(scenario), False
    info = {"opponent_attack_duration": 0}
    while not done and not info["opponent_attack_duration"]:
        obs, _, done, info = engine.env.step(agent.act(obs))
    (line,) = np.flatnonzero(info["opponent_attack_line"])
    end = obs.current_step + info["opponent_attack_duration"]
    simulator = build_vector_simulator(engine.case, [scenario], None)
    simulator.reserve_outages(2)
    simulator.schedule.outages[0] = [(obs.current_step, end, line), [NEVER] * 3]
    simulator.episode_status["horizon"] = end + 5
    events = count_lockstep_events(engine, scenario, DoNothingController(), simulator)
    assert (events["steps"], events["opened"], events["reclosed"]) == (end + 5, 1, 1)


@pytest.mark.parametrize("name", CASES)
def test_engine_matches_stock_parameters_limits_and_chronics(name):
    engine, stock = get_engine(name), get_stock_environment(name)
    actual, expected = engine.env.parameters.to_dict(), stock.parameters.to_dict()
    assert {key for key in expected if actual[key] != expected[key]} == {"MAX_SUB_CHANGED", "MAX_LINE_STATUS_CHANGED"}
    scenario = load_scenarios(engine.case, None, 1)[0]
    actual_obs, expected_obs = engine.reset(scenario), stock.reset(seed=0, options={"time serie id": 0})
    assert actual_obs.get_time_stamp() == expected_obs.get_time_stamp()
    assert actual_obs.rho == pytest.approx(expected_obs.rho, abs=1e-5)
    assert actual_obs.max_step == expected_obs.max_step
    if len(scenario.maintenance):
        assert np.array_equal(actual_obs.time_next_maintenance, expected_obs.time_next_maintenance)
        assert np.array_equal(actual_obs.duration_next_maintenance, expected_obs.duration_next_maintenance)


@pytest.mark.parametrize("engine", ["twin", "grid2op"])
def test_doing_nothing_ends_at_the_reference_steps(engine):
    episodes = evaluate_controller(load_controller("do-nothing"), engine=engine)["episodes"]
    assert [(episode["steps"], episode["blackout"]) for episode in episodes] == [(799, True), (1381, True)]


def test_greedy_has_the_same_metrics_on_every_engine():
    loaded = load_controller("greedy")
    scenarios = [slice_scenario(load_scenarios(loaded.case, None, 1)[0], 760, 100)]
    twin, *others = (
        run_on_engine(loaded, scenarios, engine, None)["episodes"][0] for engine in ("twin", "pandapower", "grid2op")
    )
    assert twin["interventions"] and twin["steps"] == 100
    for other in others:
        assert other == pytest.approx(twin, abs=1e-4)


def test_bundle_in_grid2op_runner_matches_the_twin(bundle):
    env, loaded = get_stock_environment("bus14"), load_controller(str(bundle))
    agent = BundleAgent(env, bundle)
    runner = Runner(**env.get_params_for_runner(), agentClass=None, agentInstance=agent)
    ((*_, steps, _, episode),) = runner.run(nb_episode=1, max_iter=850, add_detailed_output=True)
    scenario = slice_scenario(load_scenarios(loaded.case, None, 1)[0], 0, 850)
    twin = run_on_engine(loaded, [scenario], "twin", None)["episodes"][0]
    assert steps == twin["steps"]
    assert sum(action.can_affect_something() for action in episode.actions) >= twin["interventions"] > 0
    assert max(obs.rho.max() for obs in episode.observations) == pytest.approx(twin["peak_loading"], abs=1e-4)
    assert [result[3] for result in runner.run(nb_episode=2, nb_process=2, max_iter=20)] == [20, 20]


def test_the_agent_keeps_within_an_environments_limit_of_one_substation():
    env, case = get_stock_environment("bus14"), load_case("bus14")
    splits = np.array([ActionSpace.build(case.grid, [substation]).actions[2] for substation in (1, 3)])
    action = ControllerAgent(env, case, DoNothingController()).build_action(env.reset(), splits)
    assert np.flatnonzero(action.get_topological_impact()[1]).tolist() == [1]


@pytest.mark.parametrize("rules", ["overload_steps = 5\ntrip_wait = 0", "hard_limit = 1.005\nreclose = false"])
def test_limits_and_rules_of_a_case_file_apply_in_grid2op(tmp_path, rules):
    path = tmp_path / "case.toml"
    path.write_text(f"network = 'bus14'\n[rules]\n{rules}\n[limits]\n1_4_4 = 300\n0_1_0 = inf")
    loaded = load_controller("do-nothing", str(path))
    twin, actual = (
        evaluate_controller(loaded, limit=1, engine=engine)["episodes"][0] for engine in ("twin", "grid2op")
    )
    assert actual == pytest.approx(twin, abs=1e-3)
    assert twin["steps"] != 799  # the built-in case's result


def test_unsupported_cases_are_refused():
    case = load_case("bus36-icaps")
    with pytest.raises(UserError, match="built-in cases only"):
        Grid2OpEngine(replace(case, grid2op_name=None))
    with pytest.raises(UserError, match="own opponent"):
        Grid2OpEngine(replace(case, opponent=replace(case.opponent, mean_wait=5)), opponent_seed=0)
    with pytest.raises(UserError, match="does not hold the grid of the case bus36-icaps"):
        ControllerAgent(get_stock_environment("bus14"), case, DoNothingController())
