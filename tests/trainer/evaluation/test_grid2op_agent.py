"""An agent works in a Grid2Op environment, or refuses it when it is constructed."""

import copy
import pickle
import shutil

import numpy as np
import pandapower as pp
import pytest
from grid2op.Action import TopologyChangeAction, TopologySetAction
from grid2op.Backend import PandaPowerBackend
from grid2op.Parameters import Parameters

from tests.support.grid2op_environments import build_mesh_network, make_environment, write_environment
from tests.support.lockstep import assert_episodes_agree
from tieline_sim.cases.built_in import get_environment_directory
from tieline_sim.cases.loading import load_case
from tieline_trainer import api
from tieline_trainer.controllers.base import DoNothingController
from tieline_trainer.grid2op_agent import BundleAgent, ControllerAgent
from tieline_wire.common.errors import UserError

SPLITS = np.array([[1, 0b01010], [2, 0b0110]])


def build_reversed_network():
    """The mesh with every table in the opposite order."""
    net = build_mesh_network()
    for table in ("line", "gen", "load"):
        net[table] = net[table][::-1].reset_index(drop=True)
    pp.toolbox.reindex_buses(net, {bus: 3 - bus for bus in range(4)})
    net.bus = net.bus.sort_index()
    return net


@pytest.mark.parametrize(
    ("config", "options", "split_count"),
    [
        ("", {"backend": PandaPowerBackend(with_numba=False)}, 1),
        ("", {"action_class": TopologySetAction}, 1),
        ("config['gamerules_class'] = AlwaysLegal", {}, 2),
    ],
)
def test_switchings_give_the_twins_flows_whatever_the_element_order(tmp_path, config, options, split_count):
    case = load_case(write_environment(tmp_path))
    env = make_environment(write_environment(tmp_path, config, net=build_reversed_network()), **options)
    agent = ControllerAgent(env, case, DoNothingController())
    obs, _, _, info = env.step(agent.build_action(env.reset(), SPLITS))
    row, grid = api.load_scenarios(case)[0].rows[1], case.grid
    busbar, closed = np.zeros(len(grid.element_substation)), np.ones(grid.lines)
    expected = api.Twin(grid).screen(row, busbar, closed, SPLITS[None, :split_count])[0]
    assert not info["exception"]
    assert obs.rho[::-1] == pytest.approx(expected, abs=1e-4)


def test_observations_do_not_depend_on_the_element_order(tmp_path):
    files = {"parameters.json": {"NB_TIMESTEP_RECONNECTION": 4}}
    config = "config['thermal_limits'] = dict(AB=600, AC=500, AD=400, BC=300, BD=200, CD=4)"
    case = load_case(write_environment(tmp_path, config, files))
    env = make_environment(write_environment(tmp_path, config, files, build_reversed_network()))
    assert assert_episodes_agree(env, case).trips > 1


def build_dc_parameters():
    parameters = Parameters()
    parameters.ENV_DC = True
    return parameters


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action_class": TopologyChangeAction}, "do not support set_bus"),
        ({"n_busbar": 3}, "3 busbars"),
        ({"param": build_dc_parameters()}, "ENV_DC"),
    ],
)
def test_unsupported_environment_is_refused(tmp_path, options, message):
    directory = write_environment(tmp_path)
    with pytest.raises(UserError, match=message):
        ControllerAgent(make_environment(directory, **options), load_case(directory), DoNothingController())


@pytest.mark.parametrize(
    ("table", "column", "value", "message"),
    [
        ("line", "max_i_ka", 0.5, "limit of line AC is 500 A in Grid2Op and 600 A"),
        ("line", "length_km", 40, "loading of line AC"),
        ("load", "bus", 3, "elements of substation sub_2 differ"),
        ("load", "name", "quarry", "no load mill"),
    ],
)
def test_environment_with_another_network_is_refused(tmp_path, table, column, value, message):
    net = build_mesh_network()
    net[table].loc[1, column] = value
    env = make_environment(write_environment(tmp_path, net=net))
    with pytest.raises(UserError, match=message):
        ControllerAgent(env, load_case(write_environment(tmp_path)), DoNothingController())


def test_limits_changed_after_construction_are_refused_at_the_next_episode(tmp_path):
    directory = write_environment(tmp_path)
    env = make_environment(directory)
    agent = ControllerAgent(env, load_case(directory), DoNothingController())
    env.set_thermal_limit([300] * 6)
    with pytest.raises(UserError, match="300 A in Grid2Op"):
        agent.act(env.reset())


def test_agent_can_be_constructed_after_a_blackout(tmp_path):
    directory = write_environment(tmp_path)
    env = make_environment(directory)
    assert env.step(env.action_space({"set_bus": {"loads_id": [(0, 2)]}}))[2]
    agent = ControllerAgent(env, load_case(directory), DoNothingController())
    assert not env.step(agent.act(env.reset()))[2]


def test_copies_of_a_bundle_agent_act_like_the_original(tmp_path, bundle):
    env = make_environment(shutil.copytree(get_environment_directory("rte_case14_realistic"), tmp_path / "copied"))
    agent = BundleAgent(env, shutil.copytree(bundle, tmp_path / "bundle"))
    copies = [copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))]
    shutil.rmtree(tmp_path / "bundle")
    copies.append(copy.copy(agent))
    obs = env.reset(options={"time serie id": 0, "init ts": 790})
    while not (action := agent.act(obs)).can_affect_something():
        obs = env.step(action)[0]
    assert [other.act(obs).set_bus.tolist() for other in copies] == [action.set_bus.tolist()] * 3
    with pytest.raises(UserError, match="agentInstance"):
        BundleAgent(env.action_space, bundle)
    with pytest.raises(UserError, match="greedy is not a bundle"):
        BundleAgent(env, "greedy")
