import numpy as np
import pytest
from pypower.api import case57
from pypower.idx_brch import BR_B, BR_R, BR_STATUS, BR_X, RATE_A, SHIFT, T_BUS, TAP
from pypower.idx_bus import BASE_KV, BUS_I, BUS_TYPE, PD, QD, VA, VM
from pypower.idx_gen import GEN_BUS, GEN_STATUS, VG
from scipy.io import savemat

from tests.support.pypower_reference import compare_with_pypower, solve_with_pypower
from tieline_sim.cases.loading import load_case
from tieline_sim.cases.store import compute_fingerprint
from tieline_sim.powerflow.pandapower_engine import PandapowerEngine
from tieline_sim.powerflow.twin import Twin
from tieline_wire.common.errors import UserError


def build_mpc():
    """Two voltage levels, with every kind of bus, generator and branch."""
    bus = [
        [1, 3, 0, 0, 0, 0, 1, 1, 0, 220, 1, 1.1, 0.9],
        [2, 2, 80, 20, 1, 5, 1, 1, 0, 220, 1, 1.1, 0.9],
        [9, 1, 40, 10, 0, 0, 2, 1, 0, 110, 1, 1.1, 0.9],
        [7, 2, -5, 12, 0, 0, 2, 1, 0, 110, 1, 1.1, 0.9],  # its only generator is out of service
        [4, 4, 10, 0, 0, 0, 2, 1, 0, 110, 1, 1.1, 0.9],  # isolated
    ]
    gen = [
        [1, 10, 0, 300, -300, 0.95, 100, 0, 250, 0],
        [1, 0, 0, 300, -300, 1.02, 100, 1, 250, 0],
        [2, 10, 0, 300, -300, 0.97, 100, -1, 250, 0],
        [2, 25, 0, 300, -300, 0.99, 100, 1, 250, 0],
        [2, 15, 7, 300, -300, 1.03, 100, 1, 250, 0],
        [9, 6, 4, 300, -300, 1.05, 100, 1, 250, 0],  # on a PQ bus
        [7, 30, 0, 300, -300, 1.05, 100, 0, 250, 0],
    ]
    branch = [
        [1, 2, 0.01, 0.08, 0.1, 150, 0, 0, 0, 0, 1],
        [9, 2, 0.002, 0.1, 0.3, 100, 0, 0, 0.95, 3, 1],  # a tap at the lower voltage, with line charging
        [1, 9, 0.002, 0.12, 0, 90, 0, 0, 0, 0, 1],
        [1, 9, 0, 0, 0, 90, 0, 0, 0, 0, 0],
        [9, 7, 0.02, 0, 0, 80, 0, 0, 0, 0, 1],  # no reactance
        [7, 1, 0.003, 0.2, 0, 70, 0, 0, 1.04, -2, 1],
        [2, 7, 0.003, 0.3, -0.05, 60, 0, 0, 1, 0, 1],
        [2, 1, 0.01, -0.9, 0, 0, 0, 0, 1.01, 0, 1],  # a series capacitor without a rating
        [7, 4, 0.01, 0.1, 0.5, 50, 0, 0, 0, 0, 1],
    ]
    return {"baseMVA": 100.0, "bus": np.array(bus), "gen": np.array(gen), "branch": np.array(branch)}


@pytest.fixture
def load_mpc(tmp_path):
    def load(mpc, code=""):
        lines = ["function mpc = grid", f"mpc.baseMVA = {mpc['baseMVA']};"]
        for name in ("bus", "gen", "branch"):
            lines += [f"mpc.{name} = [", *("\t".join(map(str, row)) + ";" for row in mpc[name].tolist()), "];"]
        (tmp_path / "grid.m").write_text("\n".join([*lines, code]), "utf-8")
        return load_case(tmp_path / "grid.m")

    return load


def assert_matches_pypower(case, mpc, build_engine=lambda case: Twin(case.grid)):
    assert max(compare_with_pypower(case, solve_with_pypower(mpc), build_engine(case))) < 1e-5


def test_both_engines_match_pypower(load_mpc):
    case = load_mpc(mpc := build_mpc())
    assert case.grid.substation_names == ("1", "2", "9", "7")
    assert_matches_pypower(case, mpc)
    assert_matches_pypower(case, mpc, lambda case: PandapowerEngine(case, compiled=False))


def test_first_pv_bus_is_the_slack_if_the_reference_bus_has_no_generator(load_mpc):
    mpc = build_mpc()
    mpc["gen"][1, GEN_STATUS] = 0
    assert_matches_pypower(load_mpc(mpc), mpc)


@pytest.mark.parametrize("seed", range(3))
def test_randomised_case_matches_pypower(seed, load_mpc):
    rng, mpc = np.random.default_rng(seed), case57()
    mpc["bus"][:, BASE_KV] = rng.choice([66, 132], len(mpc["bus"]))
    mpc["gen"] = rng.permutation(np.repeat(mpc["gen"], 3, axis=0))
    mpc["gen"][:, 1] /= 2
    mpc["gen"][:, GEN_STATUS] = rng.random(len(mpc["gen"])) < 0.7
    branch = mpc["branch"]
    branch[:, RATE_A] = rng.uniform(50, 200, len(branch))
    branch[::5, TAP] = rng.uniform(0.97, 1.03, len(branch[::5]))
    branch[::7, SHIFT] = rng.uniform(-2, 2, len(branch[::7]))
    assert_matches_pypower(load_mpc(mpc), mpc)


def test_newtons_method_starts_from_the_files_voltages(load_mpc):
    """A loaded line has two solutions. MATPOWER finds the one that is near VM and VA."""
    mpc = {name: value if name == "baseMVA" else value[:2].copy() for name, value in build_mpc().items()}
    mpc["branch"] = np.array([[1, 2, 0.01, 0.4, 0, 150, 0, 0, 0, 0, 1]])
    mpc["bus"][1, [VM, VA]] = 0.4, -50
    assert solve_with_pypower(mpc)["bus"][1, VM] < 0.5
    assert_matches_pypower(load_mpc(mpc), mpc)


def test_unit_conversions_are_applied(load_mpc):
    mpc = build_mpc()
    mpc["bus"][:, [PD, QD]] *= 1000
    mpc["branch"][:, [BR_R, BR_X]] *= 220**2 / 100
    code = """
        define_constants;
        ohms = (mpc.bus(1, BASE_KV) * 1e3)^2 / (mpc.baseMVA * 1e6);
        mpc.branch(:, [BR_R BR_X]) = mpc.branch(:, [BR_R BR_X]) / ohms;
        mpc.bus(:, 3:4) = mpc.bus(:, 3:4) * 1e-3;
        mpc.gencost = repmat([2 0 0 2 1 0], 7, 1);
    """
    assert_matches_pypower(load_mpc(mpc, code), build_mpc())


def test_idle_dc_line_is_left_out(load_mpc):
    case = load_mpc(mpc := build_mpc(), "mpc.dcline = [1 9 1 0 0 0 0 1 1; 1 7 0 20 19 0 0 1 1];")
    assert "dcline_0_from" in case.unused_names
    assert_matches_pypower(case, mpc)


def test_names_are_read_from_m_and_mat_files(load_mpc, tmp_path):
    mpc = build_mpc()
    names = {"bus_name": ["Köln 5%", *"bcde"], "gen_name": list("ABCDEFG"), "branch_name": list("psrqtuvwx")}
    code = "".join(f"mpc.{field} = {{{'; '.join(f'{name!r} 1' for name in names[field])}}};" for field in names)
    case = load_mpc(mpc, code)
    assert case.grid.substation_names == ("Köln 5%", "b", "c", "d")
    assert set(case.grid.gen_names) == {"B", "D", "E", "F", "sgen_0"}
    assert case.grid.line_limit[case.grid.line_names.index("s")] == 1.0
    savemat(tmp_path / "grid.mat", {"north": mpc | {field: np.array(names[field], object) for field in names}})
    assert compute_fingerprint(load_case(tmp_path / "grid.mat")) == compute_fingerprint(case)


def test_format_version_1_with_windows_encoding(load_mpc, tmp_path):
    expected = compute_fingerprint(load_mpc(build_mpc()))
    text = (tmp_path / "grid.m").read_text().replace("mpc.", "").replace("mpc", "[baseMVA, bus, gen, branch]")
    (tmp_path / "old.m").write_text(text + "% 20 °C", "cp1252", newline="\r\n")
    assert compute_fingerprint(load_case(tmp_path / "old.m")) == expected


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("mpc = scale_load(2, mpc);", r"line 30: cannot evaluate 'mpc = scale_load\(2, mpc\)'"),
        ("mpc = rmfield(mpc, 'x'); mpc.baseMVA = 1;", "'rmfield'"),
        ("mpc.gen = [];", "mpc.gen is missing or empty"),
        ("mpc.baseMVA = 0;", "baseMVA must be one positive number"),
        ("mpc.branch = mpc.branch(:, 1:9);", "has 9 columns, and needs at least 11"),
        (f"mpc.bus(3, {BUS_I + 1}) = 1;", "mpc.bus, row 3: an earlier row has the same BUS_I"),
        (f"mpc.bus(2, {BUS_TYPE + 1}) = 0;", "row 2: BUS_TYPE"),
        (f"mpc.gen(2, {GEN_BUS + 1}) = 3;", "mpc.gen, row 2: GEN_BUS is not in mpc.bus"),
        (f"mpc.gen(2, {VG + 1}) = NaN;", "row 2: VG is not a finite number"),
        (f"mpc.gen(:, {GEN_STATUS + 1}) = 0;", "no slack"),
        (f"mpc.branch(4, {BR_STATUS + 1}) = 1;", "row 4: BR_R and BR_X are both 0"),
        (f"mpc.branch(1, [{T_BUS + 1} {BR_B + 1}]) = 1;", "row 1: F_BUS and T_BUS are the same bus"),
        ("mpc.dcline = [1 9 1 20 19];", "mpc.dcline, row 1: this DC line carries power"),
        ("mpc.convdc = [1 2];", "DC grids"),
        ("mpc.gen_name = {'a'; 'b'};", "gen_name has 2 names, and mpc.gen has 7 rows"),
    ],
)
def test_invalid_case_is_rejected_with_the_cause(code, message, load_mpc):
    with pytest.raises(UserError, match=rf"grid\.m: .*{message}"):
        load_mpc(build_mpc(), code)
