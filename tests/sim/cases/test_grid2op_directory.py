"""The built-in cases are read without Grid2Op, so these tests compare them with Grid2Op."""

import shutil
import subprocess
import sys
import warnings

import grid2op
import numpy as np
import pandas as pd
import pytest
from lightsim2grid import LightSimBackend

from tests.support.reference_solver import get_base_state
from tieline_sim.cases.built_in import BUILT_IN, get_environment_directory
from tieline_sim.cases.loading import load_case
from tieline_sim.powerflow.pandapower_engine import PandapowerEngine
from tieline_sim.scenarios.loading import load_scenarios
from tieline_wire.common.errors import UserError


@pytest.mark.parametrize("name", BUILT_IN)
def test_case_and_first_scenario_match_grid2op(name):
    case = load_case(name)
    grid, (scenario,) = case.grid, load_scenarios(case, limit=1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        env = grid2op.make(case.grid2op_name, test=True, backend=LightSimBackend())
        obs = env.reset(options={"time serie id": 0})
    assert grid.line_names == tuple(env.name_line)
    assert grid.gen_names == tuple(env.name_gen)
    assert grid.load_names == (*env.name_load, *env.name_storage)
    substations = env.line_or_to_subid, env.line_ex_to_subid, env.gen_to_subid, env.load_to_subid, env.storage_to_subid
    assert grid.element_substation.tolist() == np.concatenate(substations).tolist()
    assert sorted(substation for members in case.regions.values() for substation in members) == list(range(env.n_sub))
    rules = env.parameters
    assert case.rules[:5] == (
        rules.NB_TIMESTEP_OVERFLOW_ALLOWED,
        rules.NB_TIMESTEP_RECONNECTION,
        rules.NB_TIMESTEP_COOLDOWN_SUB,
        rules.NB_TIMESTEP_COOLDOWN_LINE,
        rules.HARD_OVERFLOW_THRESHOLD,
    )
    if case.opponent:
        assert sorted(case.opponent.lines) == sorted(env._opponent._lines_ids)
        assert 1 / case.opponent.mean_wait == pytest.approx(env._opponent._attack_hazard_rate)
        assert 1 / case.opponent.mean_extra_duration == pytest.approx(env._opponent._recovery_rate)
    assert (scenario.start, scenario.horizon) == (obs.get_time_stamp(), env.max_episode_duration())
    flows = PandapowerEngine(case, compiled=False).solve(scenario.rows[0], *get_base_state(case)[1:])
    assert flows.loading == pytest.approx(obs.rho, abs=3e-3 if name == "bus118" else 1e-5)


def test_planned_maintenance_matches_the_csv_file(public_data):
    case = load_case("bus36-icaps")
    scenario = next(
        scenario for scenario in load_scenarios(case, public_data / "bus36-icaps/train", 6) if len(scenario.maintenance)
    )
    table = np.genfromtxt(scenario.source / "maintenance.csv.bz2", delimiter=";", names=True, deletechars="")
    maintained = {
        (case.grid.line_names[line], row) for line, first, end in scenario.maintenance for row in range(first, end)
    }
    assert maintained == {(name, row) for name in table.dtype.names for row in np.flatnonzero(table[name])}


def test_a_cached_case_imports_no_slow_library():
    load_scenarios(load_case("bus14"))
    script = (
        "import sys; from tieline_sim.cases.loading import load_case;"
        "from tieline_sim.scenarios.loading import load_scenarios;"
        "load_scenarios(load_case('bus14')); print({'pandapower', 'grid2op', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.fixture
def environment(tmp_path):
    return shutil.copytree(get_environment_directory("l2rpn_case14_sandbox"), tmp_path / "mine")


def test_config_is_parsed_and_not_executed(environment):
    with open(environment / "config.py", "a") as config:
        config.write(f"\nopen({str(environment / 'ran')!r}, 'w')\n")
        config.write("config['names_chronics_to_grid'] = {'loads': {'2_C-10.61': 'load_1_0'}}\n")
    (environment / "parameters.json").write_text('{"NB_TIMESTEP_COOLDOWN_SUB": 3}')
    table = environment / "chronics/0000/load_p.csv.bz2"
    pd.read_csv(table, sep=";").rename(columns={"load_1_0": "2_C-10.61"}).to_csv(table, sep=";", index=False)
    case, built_in = load_case(environment), load_case("bus14-sandbox")
    assert not (environment / "ran").exists()
    assert case.rules.substation_cooldown == 3
    assert case.grid.line_limit.tolist() == built_in.grid.line_limit.tolist()
    assert [scenario.digest for scenario in load_scenarios(case)] == [
        scenario.digest for scenario in load_scenarios(built_in)
    ]


def test_computed_limits_are_refused(environment):
    config_file = environment / "config.py"
    config_file.write_text(config_file.read_text() + "\nconfig['thermal_limits'] = [100.0] * 20\n")
    with pytest.raises(UserError, match="computes thermal_limits"):
        load_case(environment)
