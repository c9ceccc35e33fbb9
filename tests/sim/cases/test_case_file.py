import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.networks import build_mixed_network, build_triangle_network, save_network
from tieline_sim.cases.loading import load_case
from tieline_sim.cases.partition import partition_graph
from tieline_sim.cases.store import compute_fingerprint, read_case, save_case
from tieline_sim.scenarios.loading import load_scenarios
from tieline_wire.common.errors import UserError


@pytest.fixture(scope="module")
def load_case_text(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cases")
    save_network(build_triangle_network(), directory)

    def load(text, network="grid.json"):
        (directory / "custom.toml").write_text(f'network = "{network}"\n{text}')
        return load_case(directory / "custom.toml")

    return load


def test_a_file_sets_regions_rules_limits_and_opponent(load_case_text):
    case = load_case_text(
        """
        regions = { west = ["South", "North"], east = [2] }
        rules = { trip_wait = 4, reclose = false }
        opponent = { lines = ["NE"], cooldown = 3 }
        limits = { SE = 250, NE = inf }
        """
    )
    assert (case.name, case.regions) == ("custom", {"west": (0, 1), "east": (2,)})
    assert (case.rules.trip_wait, case.rules.reclose, case.rules.overload_steps) == (4, False, 2)
    assert (case.opponent.lines, case.opponent.cooldown) == ((2,), 3)
    assert case.grid.line_limit * case.base_amperes == pytest.approx([645, 250, np.inf])


def test_regions_from_zones(load_case_text):
    assert load_case_text('regions = "zones"').regions == {"zone-False": (0, 1), "zone-True": (2,)}


def test_overriding_a_built_in_case_changes_its_fingerprint(load_case_text):
    assert compute_fingerprint(load_case_text("", "bus14")) == compute_fingerprint(load_case("bus14"))
    changed = load_case_text("rules.trip_wait = 1", "bus14")
    assert compute_fingerprint(changed) != compute_fingerprint(load_case("bus14"))
    assert changed.grid2op_name == "rte_case14_realistic"
    assert len(load_scenarios(changed)) == 2


def test_a_saved_case_holds_no_local_path(load_case_text, tmp_path):
    case = load_case_text('scenarios = "weeks"')
    save_case(case, tmp_path)
    assert case.source.encode() not in (tmp_path / "case.npz").read_bytes()
    with pytest.raises(UserError, match="give --scenarios"):
        load_scenarios(read_case(tmp_path))


def test_internal_nodes_join_the_region_of_their_branch(tmp_path):
    grid = load_case(path := save_network(build_mixed_network(), tmp_path)).grid
    switchable_names = np.array(grid.substation_names)[grid.switchable].tolist()
    regions = load_case(path, {"a": switchable_names[:2], "b": switchable_names[2:]}).regions
    assert sorted(regions["a"] + regions["b"]) == list(range(grid.substations))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("region = 2", "unknown field `region`"),
        ("format = 2", "format"),
        ("regions = 4", "1 to 3 regions"),
        ('regions = "zone"', "a number or 'zones'"),
        ('regions = { a = ["North", "South"] }', "in no region: 'East'"),
        ("regions = { a = [0, 1, 2], b = [2] }", "in two regions"),
        ("regions = { a = [0, 1, 2], b = [] }", "b has no substation"),
        ('regions = { a = ["Nort"] }', "did you mean 'North'"),
        ('regions = { "../a" = [0, 1, 2] }', "needs a unique name"),
        ("regions = { a = [0, 1], A = [2] }", "needs a unique name"),
        ("regions = { coordinator = [0, 1, 2] }", "needs another name"),
        ("limits.NS = 0", "limits"),
        ("limits.NS = nan", "limits"),
        ("limits.SN = 5", "no line 'SN'"),
        ("rules.trip_wait = -1", "rules.trip_wait"),
        ("regions = three", "line 2"),
    ],
)
def test_errors_name_the_file_and_the_cause(load_case_text, text, message):
    with pytest.raises(UserError, match=rf"custom\.toml: .*{message}"):
        load_case_text(text)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(node_count=st.integers(4, 40), count=st.integers(1, 4), star=st.booleans(), seed=st.integers(0, 999))
def test_parts_are_connected_and_cover_the_graph(node_count, count, star, seed):
    graph = nx.star_graph(node_count - 1) if star else nx.connected_watts_strogatz_graph(node_count, 3, 0.3, seed=seed)
    part = partition_graph(node_count, *np.array(graph.edges).T, count)
    assert set(part) == set(range(count))
    assert all(nx.is_connected(graph.subgraph(np.flatnonzero(part == index))) for index in range(count))


@pytest.mark.parametrize("count", [2, 3, 7])
def test_partitioned_regions_are_balanced_with_few_tie_lines(count):
    case = load_case("bus118", count)
    sizes = [len(members) for members in case.regions.values()]
    assert max(sizes) <= 1.25 * min(sizes)
    internal_line_count = sum(
        np.isin([case.grid.line_origin, case.grid.line_extremity], members).all(axis=0).sum()
        for members in case.regions.values()
    )
    assert case.grid.lines - internal_line_count <= 6 * count
