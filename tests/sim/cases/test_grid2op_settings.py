"""A Grid2Op directory gives the episodes that Grid2Op gives, or is refused with the setting's name."""

import runpy
import shutil

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from grid2op.Backend import PandaPowerBackend

from tests.support.grid2op_environments import LINE_NAMES, build_mesh_network, make_environment, write_environment
from tests.support.lockstep import assert_episodes_agree
from tieline_sim.cases.importers.grid2op.config import read_config
from tieline_sim.cases.loading import load_case
from tieline_sim.powerflow.twin import Twin
from tieline_sim.scenarios.loading import load_scenarios
from tieline_wire.common.errors import UserError

# Line CD is overloaded throughout, by a factor below the hard limit, and the grid survives its trips.
LIMITS = "config['thermal_limits'] = [600, 600, 600, 600, 600, 4]\n"
SLOW_RULES = {"NB_TIMESTEP_OVERFLOW_ALLOWED": 4, "NB_TIMESTEP_RECONNECTION": 3, "NB_TIMESTEP_COOLDOWN_LINE": 2}
LEGACY_RULES = {
    "NB_TIMESTEP_POWERFLOW_ALLOWED": 5,
    "NB_TIMESTEP_TOPOLOGY_REMODIF": 4,
    "NB_TIMESTEP_LINE_STATUS_REMODIF": 3,
}


def set_parameters(**parameters):
    return {"files": {"parameters.json": parameters}}


def edit_network(table, column, value):
    net = build_mesh_network()
    net[table].loc[1, column] = value
    return {"net": net}


@pytest.mark.parametrize(
    ("config", "files", "trip_count"),
    [
        ("", {"parameters.json": LEGACY_RULES}, 2),
        ("", {"parameters.json": {"NO_OVERFLOW_DISCONNECTION": "F", "NB_TIMESTEP_RECONNECTION": "3"}}, 4),
        ("", {"parameters.json": {"NO_OVERFLOW_DISCONNECTION": "t", "SOFT_OVERFLOW_THRESHOLD": 1.1}}, 0),
        ("", {"parameters.json": {"MAX_LINE_STATUS_CHANGED": 0}}, 1),
        (
            "",
            {"difficulty_levels.json": {"2": {}, "10": LEGACY_RULES | SLOW_RULES, "easy": {}}, "parameters.json": {}},
            3,
        ),
        ("config['gamerules_class'] = AlwaysLegal", {"parameters.json": SLOW_RULES}, 4),
    ],
)
def test_episode_matches_grid2op(tmp_path, config, files, trip_count):
    directory = write_environment(tmp_path, LIMITS + config, files)
    assert assert_episodes_agree(make_environment(directory), load_case(directory)).trips == trip_count


def test_default_limits_ignore_parallel_and_derating_as_in_grid2op(tmp_path):
    net = build_mesh_network()
    net.line.loc[0, "parallel"], net.line.loc[2, "df"] = 3, 0.5
    pp.create_bus(net, 20.0)
    pp.create_transformer(net, 3, 4, "25 MVA 110/20 kV", name="T", df=0.8)
    pp.create_load(net, 4, 10, 2, name="farm")
    directory = write_environment(tmp_path, net=net, row_count=3)
    env = make_environment(directory, backend=PandaPowerBackend(with_numba=False))
    assert_episodes_agree(env, load_case(directory))


def test_hazards_and_a_line_out_of_service_match_grid2op(tmp_path):
    directory = write_environment(tmp_path, **edit_network("line", "in_service", False))
    hazards = pd.DataFrame(0, range(25), LINE_NAMES)
    hazards.loc[4:8, "BD"] = 1
    hazards.to_csv(directory / "chronics/day/hazards.csv", sep=";", index=False)
    assert_episodes_agree(make_environment(directory), load_case(directory))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (set_parameters(ENV_DC="True"), "ENV_DC"),
        (set_parameters(SOFT_OVERFLOW_THRESHOLD=0.9), "SOFT_OVERFLOW_THRESHOLD is 0.9"),
        (set_parameters(STOP_EP_IF_GEN_BREAK_CONSTRAINTS=1), "STOP_EP_IF_GEN_BREAK_CONSTRAINTS"),
        (set_parameters(NO_OVERFLOW_DISCONNECTION="no"), "true or false"),
        (set_parameters(NB_TIMESTEP_RECONNECTION=-1), "NB_TIMESTEP_RECONNECTION is -1"),
        (set_parameters(MAX_SUB_CHANGED=0), "MAX_SUB_CHANGED"),
        ({"files": {"difficulty_levels.json": {"easy": {}}}}, "no default level"),
        ({"files": {"chronics/day/init_state.json": {"set_line_status": [["BC", -1]]}}}, "day: init_state.json"),
        ({"files": {"chronics/day/maintenance_meta.json": {}}}, "GridStateFromFile ignores maintenance_meta.json"),
        ({"config": "config['gamerules_class'] = LookParam"}, "gamerules_class is LookParam"),
        ({"config": "class AlwaysLegal: pass\nconfig['rules_class'] = AlwaysLegal"}, "not a class imported from"),
        ({"config": "config['backend'] = PandaPowerBackend(dist_slack=True)"}, "backend is constructed with"),
        ({"config": "from mine import Control\nconfig['voltagecontroler_class'] = Control"}, "voltagecontroler_class"),
        ({"config": "config['grid_path'] = 'other.json'"}, "grid_path"),
        ({"config": "config['chronics_path'] = 'other'"}, "chronics_path"),
        ({"config": "config['chronics_class'] = None"}, "no chronics_class"),
        ({"config": "config['grid_value_class'] = ReadPypowNetData"}, "grid_value_class is ReadPypowNetData"),
        ({"config": "config['data_feeding_kwargs'] = {'max_iter': 10}"}, "max_iter"),
        ({"config": f"config['thermal_limits'] = dict.fromkeys({LINE_NAMES}, 5)"}, "computes thermal_limits"),
        (
            {"config": "config['thermal_limits'] = dict(AB=1, AC=1, AD=1, BC=1, BD=1, DC=1)"},
            "'DC', which is not a line",
        ),
        ({"config": "config['thermal_limits'] = [1, 1, 0, 1, 1, 1]"}, "positive, unlike that of AD"),
        (edit_network("load", "scaling", 0.5), "scaling of mill"),
        (edit_network("gen", "in_service", False), "in service, unlike east"),
        (edit_network("line", "name", "AB"), "more than one line called 'AB'"),
    ],
)
def test_unsupported_setting_is_refused(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        load_case(write_environment(tmp_path, **options))


def test_initial_state_is_checked_on_a_cache_hit_unless_grid2op_ignores_it(tmp_path):
    directory = write_environment(tmp_path)
    load_case(directory)
    (directory / "chronics/day/init_state.json").write_text('{"set_line_status": [["BC", -1]]}')
    with pytest.raises(UserError, match=r"init_state\.json"):
        load_case(directory)
    (directory / "parameters.json").write_text('{"IGNORE_INITIAL_STATE_TIME_SERIE": true}')
    assert_episodes_agree(make_environment(directory), load_case(directory))


def test_case_file_with_its_own_scenarios_does_not_need_the_chronics(tmp_path):
    directory = write_environment(tmp_path, "config['chronics_class'] = FromNPY")
    (directory / "case.toml").write_text("network = '.'\nscenarios = 'chronics'")
    assert load_scenarios(load_case(directory / "case.toml"))[0].horizon == 24


def test_multi_mix_directory_is_refused_with_the_names_of_its_mixes(tmp_path, monkeypatch):
    mixes = [write_environment(tmp_path / "seasons") for _ in range(2)]
    (tmp_path / "seasons/.multimix").touch()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=f"multi-mix.*(?=.*{mixes[0].name})(?=.*{mixes[1].name})"):
        load_case("seasons")
    assert load_case(mixes[0]).grid.lines == 6


CONFIG_START = "import numpy as np\nlimits = np.array([10.0, 20.0])\nconfig = {'limits': limits}\n"


@pytest.mark.parametrize(
    "code",
    [
        "limits *= 0.5",
        "config['limits'][1] *= 2",
        "limits = limits * 2",
        "alias = limits\nalias[1] = 3 * 4",
        "config['limits'] = limits / 4 - 1",
        "config.update(limits=[1, -2])",
        "config = {**config, 'other': len(limits)}",
        "config = dict(config, limits=np.array([1, 2], dtype=np.float32) * 1.5)",
        "config['limits'] = np.array([7, 8])\nconfig['limits'][0] = 2.9",
        "for index in range(3):\n    print(index)",
    ],
)
def test_evaluated_config_equals_the_executed_one(tmp_path, code):
    (path := tmp_path / "config.py").write_text(CONFIG_START + code)
    assert list(read_config(tmp_path).get_value("limits")) == list(runpy.run_path(str(path))["config"]["limits"])


@pytest.mark.parametrize(
    "code",
    [
        "limits.sort()",
        "limits[:] = 1",
        "limits **= 2",
        "np.multiply(limits, 2, out=limits)",
        "view = limits[1:]\nview *= 2",
        "for index in range(2):\n    limits[index] /= 2",
        "if True:\n    config['limits'] = [1, 2]",
        "del config['limits']",
        "def halve():\n    limits[0] /= 2\nhalve()",
        "config['limits'] = [1, max(2, 3)]",
        "config['limits'] = np.array([1.5, 2.5], int)",
        "from elsewhere import *",
        "exec('limits *= 2')",
    ],
)
def test_value_that_unevaluated_code_may_change_is_refused(tmp_path, code):
    (tmp_path / "config.py").write_text(CONFIG_START + code)
    with pytest.raises(UserError, match=r"config\.py computes (limits|config) in line [4-6]"):
        read_config(tmp_path).get_value("limits")


def test_static_generators_keep_their_set_points(tmp_path):
    net = build_mesh_network()
    pp.create_sgen(net, 2, 25, 3, name="wind")
    directory = write_environment(tmp_path, net=net)
    case, env = load_case(directory), make_environment(directory)
    expected = [env.reset().rho, *(env.step(env.action_space())[0].rho for _ in range(24))]
    assert Twin(case.grid).follow(load_scenarios(case)[0].rows) == pytest.approx(np.array(expected), abs=1e-4)


def test_initial_state_is_refused_in_any_scenario_directory(tmp_path):
    directory = write_environment(tmp_path)
    case = load_case(directory)
    other = shutil.copytree(directory / "chronics", directory / "other")
    (other / "day/init_state.json").write_text('{"set_line_status": [["BC", -1]]}')
    with pytest.raises(UserError, match=r"day: init_state\.json"):
        load_scenarios(case, other)
