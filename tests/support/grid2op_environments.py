"""Small Grid2Op environment directories, and their episodes in Grid2Op itself."""

import json
import warnings
from functools import cache
from itertools import count

import grid2op
import numpy as np
import pandapower as pp
import pandas as pd
from lightsim2grid import LightSimBackend

LINE_NAMES = ["AB", "AC", "AD", "BC", "BD", "CD"]
_IMPORTS = """\
import numpy as np
from grid2op.Action import PowerlineSetAction, TopologyChangeAction
from grid2op.Backend import PandaPowerBackend
from grid2op.Chronics import *
from grid2op.Opponent import *
from grid2op.Rules import AlwaysLegal, DefaultRules, LookParam
config = {"backend": PandaPowerBackend, "chronics_class": Multifolder}
"""
_environment_ids = count()


def build_mesh_network():
    """Four fully meshed buses, which stay supplied without any two lines."""
    net = pp.create_empty_network()
    pp.create_buses(net, 4, 110.0)
    for index, name in enumerate(LINE_NAMES):
        ends = ("ABCD".index(letter) for letter in name)
        pp.create_line_from_parameters(net, *ends, 10 + 3 * index, 0.06, 0.35, 9, 0.6, name=name)
    pp.create_gen(net, 0, 50, 1.02, slack=True, name="north")
    pp.create_gen(net, 1, 40, 1.01, name="east")
    pp.create_loads(net, [1, 2, 3], [20, 40, 30], [4, 8, 6], name=["town", "mill", "port"])
    return net


@cache
def _get_default_network():
    net = build_mesh_network()
    return net, pp.to_json(net)


def write_environment(parent, config="", files=None, net=None, row_count=25, ramp=0.2):
    """A new environment directory in `parent`, with one scenario whose loads rise by the fraction `ramp`.

    `config` is appended to config.py, and `files` maps further relative paths to their JSON content.
    """
    net, network_json = _get_default_network() if net is None else (net, pp.to_json(net))
    directory = parent / f"mesh{next(_environment_ids)}"  # Grid2Op caches its classes by name
    (scenario := directory / "chronics" / "day").mkdir(parents=True)
    (directory / "grid.json").write_text(network_json)
    (directory / "config.py").write_text(_IMPORTS + config)
    factors = np.linspace(1, 1 + ramp, row_count)
    for stem, table, values in (
        ("load_p", net.load, np.outer(factors, net.load.p_mw)),
        ("load_q", net.load, np.outer(factors, net.load.q_mvar)),
        ("prod_p", net.gen, np.outer(factors, net.gen.p_mw)),
        ("prod_v", net.gen, np.tile(110 * net.gen.vm_pu, (row_count, 1))),
    ):
        pd.DataFrame(values, columns=table.name).to_csv(scenario / f"{stem}.csv", sep=";", index=False)
    (scenario / "start_datetime.info").write_text("2021-03-01 07:55")
    (scenario / "time_interval.info").write_text("00:05")
    for name, content in (files or {}).items():
        (directory / name).write_text(json.dumps(content))
    return directory


def make_environment(name_or_directory, **options):
    """Grid2Op's own environment, on LightSim2Grid unless `backend` is given."""
    with warnings.catch_warnings(action="ignore"):
        return grid2op.make(str(name_or_directory), test=True, **{"backend": LightSimBackend()} | options)
