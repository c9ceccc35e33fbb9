"""Where a line's loading is taken, and how a negative `i0_percent` is read."""

from copy import deepcopy
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandapower as pp
import pytest
from pandapower import build_branch

from tests.support.networks import save_network
from tests.support.reference_solver import compute_base_case_error, get_base_state
from tieline_sim.cases.importers.convert import convert_network
from tieline_sim.cases.loading import load_case
from tieline_sim.cases.store import compute_fingerprint, match_fingerprint
from tieline_sim.powerflow.pandapower_engine import PandapowerEngine
from tieline_sim.powerflow.twin import Twin


def solve_on_both_engines(case):
    """(engines, lines): the loadings at the network's set points."""
    engines = Twin(case.grid), PandapowerEngine(case, compiled=False)
    return np.array([engine.solve(*get_base_state(case)).loading for engine in engines])


def build_cable_network(ends):
    """A cable's charging supplies most of the load's reactive power, so its current is highest at the load."""
    net = pp.create_empty_network()
    pp.create_buses(net, 2, 110)
    pp.create_ext_grid(net, 0)
    pp.create_line_from_parameters(net, *ends, 50, 0.06, 0.14, 190, 0.4, name="Cable")
    pp.create_load(net, 1, 60, 40)
    pp.runpp(net, numba=False)
    return net


@pytest.mark.parametrize("ends", [(0, 1), (1, 0)])
def test_a_cable_is_loaded_at_its_worse_end_in_either_direction(ends, tmp_path):
    net = build_cable_network(ends)
    currents = net.res_line.loc[0, ["i_from_ka", "i_to_ka"]]
    assert currents.max() > 1.1 * currents.min()
    loading = solve_on_both_engines(load_case(save_network(net, tmp_path)))
    assert loading == pytest.approx(currents.max() / 0.4, abs=1e-5)


def test_a_case_files_limit_applies_to_both_ends(tmp_path):
    save_network(net := build_cable_network((0, 1)), tmp_path)
    (tmp_path / "case.toml").write_text('network = "grid.json"\nlimits = { Cable = 250 }')
    loading = solve_on_both_engines(load_case(tmp_path / "case.toml"))
    assert loading == pytest.approx(net.res_line.i_to_ka[0] / 0.25, abs=1e-5)


@pytest.mark.parametrize(("tap_pos", "trafo_loading"), [(-8, "current"), (8, "current"), (8, "power")])
def test_transformers_have_pandapowers_loading_percent(tap_pos, trafo_loading, tmp_path):
    net = pp.create_empty_network()
    high, medium, low, other = (pp.create_bus(net, kv) for kv in (115, 21, 10, 19))  # not the rated voltages
    pp.create_ext_grid(net, high)
    pp.create_transformer(net, high, other, "40 MVA 110/20 kV", tap_pos=tap_pos, parallel=2, df=0.8)
    pp.create_loads(net, [other, medium, low], [50, 1, 1], [20, 0, 0])
    pp.create_transformer3w(net, high, medium, low, "63/25/38 MVA 110/20/10 kV", tap_pos=tap_pos)
    pp.set_user_pf_options(net, trafo_loading=trafo_loading)
    for worst_winding, loads in enumerate([(24, 36), (20, 5), (2, 30)]):
        net.load.loc[1:, "p_mw"] = loads
        net.trafo3w["sn_hv_mva"] = 45.0 if worst_winding == 0 else 63.0
        pp.runpp(net, numba=False)
        for two_winding, *windings in solve_on_both_engines(load_case(save_network(net, tmp_path))):
            assert np.argmax(windings) == worst_winding
            expected = net.res_trafo.loading_percent[0] / 100, net.res_trafo3w.loading_percent[0] / 100
            assert (two_winding, max(windings)) == pytest.approx(expected, abs=1e-5)


def test_grid2op_cases_keep_the_origin_and_their_released_fingerprints():
    cases = [load_case(name) for name in ("bus14", "bus118")]
    assert [compute_fingerprint(case) for case in cases] == ["3a99f998133505db", "5a0b1a1b645a1907"]
    assert [case.grid.line_end_weight for case in cases] == [None, None]


def test_a_network_matches_the_fingerprint_that_it_had_with_origin_loading(tmp_path):
    net = build_cable_network((0, 1))
    case = load_case(save_network(net, tmp_path))
    released = replace(convert_network(deepcopy(net), "", origin_only=True, signed_i0=True), regions=case.regions)
    loading = solve_on_both_engines(match_fingerprint(case, compute_fingerprint(released)))
    assert loading == pytest.approx(net.res_line.i_from_ka[0] / 0.4, abs=1e-5)
    assert match_fingerprint(case, compute_fingerprint(case)) is case
    assert match_fingerprint(case, compute_fingerprint(load_case("bus14"))) is None


def preserve_i0_sign():
    """Have pandapower itself take a negative i0_percent as charging, as `signed_i0` does by other means."""
    original = build_branch._calc_y_from_dataframe

    def compute_signed_admittance(mode, trafos, *args):
        g, b = original(mode, trafos, *args)
        return g, np.where(build_branch.get_trafo_values(trafos, "i0_percent") < 0, -b, b)

    return patch.object(build_branch, "_calc_y_from_dataframe", compute_signed_admittance)


def test_a_negative_i0_is_line_charging_only_on_request(tmp_path):
    net = build_cable_network((0, 1))
    pp.create_transformer_from_parameters(net, 0, 1, 100, 110, 110, 0.3, 12, 20, -8, name="Link")
    plain = load_case(save_network(net, tmp_path))
    signed = convert_network(deepcopy(net), "", origin_only=False, signed_i0=True)
    assert "negative i0_percent read as positive, as runpp does: Link" in plain.notes
    assert compute_base_case_error(plain, net) < 1e-5
    assert compute_base_case_error(signed, net) > 1e-2
    with preserve_i0_sign():
        assert compute_base_case_error(signed, net) < 1e-5
    assert np.ptp(solve_on_both_engines(signed), axis=0).max() < 1e-5
