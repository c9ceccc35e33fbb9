from dataclasses import replace

import numpy as np
import pytest

from tieline_sim.cases.loading import load_case
from tieline_sim.powerflow.twin import Twin
from tieline_sim.scenarios.generators import generate_scenarios, split_scenario
from tieline_sim.scenarios.grid2op_files import write_scenario
from tieline_sim.scenarios.loading import load_scenarios
from tieline_wire.common.errors import UserError


@pytest.fixture(scope="module")
def case():
    return load_case("bus36")


@pytest.fixture(scope="module")
def source_scenarios(case):
    return load_scenarios(case)


def test_generated_days_keep_shape_correlations_and_balance(case, source_scenarios):
    generated = list(generate_scenarios(case, source_scenarios, count=6, days=7, seed=0))
    real, synthetic = (
        source_scenarios[0].rows[: 9 * 288],
        np.concatenate([scenario.rows[:-1] for scenario in generated]),
    )
    load_p, _, gen_p, _ = case.grid.row_slices.values()
    daily = [rows[:, load_p].sum(axis=1).reshape(-1, 288).mean(axis=0) for rows in (real, synthetic)]
    assert np.corrcoef(*daily)[0, 1] > 0.97
    correlations = [np.corrcoef(rows[:, load_p].T) for rows in (real, synthetic)]
    assert np.abs(correlations[0] - correlations[1]).mean() < 0.1
    surplus = [rows[:, gen_p].sum(axis=1) - rows[:, load_p].sum(axis=1) for rows in (real, synthetic)]
    assert surplus[1].mean() == pytest.approx(surplus[0].mean(), abs=2)
    assert (synthetic[:, gen_p] <= 1.001 * source_scenarios[0].rows[:, gen_p].max(axis=0)).all()
    jumps = [np.abs(np.diff(rows[:, load_p].sum(axis=1))).max() for rows in (real, generated[0].rows)]
    assert jumps[1] < 1.5 * jumps[0]
    assert not {row.tobytes() for row in real} & {row.tobytes() for row in synthetic}


def test_scenario_depends_only_on_seed_and_index():
    case = load_case("case14")
    digests = [
        [each.digest for each in generate_scenarios(case, (), count, 1, seed)]
        for count, seed in ((2, 0), (3, 0), (2, 1), (2, None))
    ]
    assert digests[0] == digests[1][:2]
    assert len({digest for each in digests for digest in each}) == 7


@pytest.mark.parametrize("name", ["case14", "case118", "example_multivoltage"])
def test_a_network_without_series_gets_solvable_days(name):
    case = load_case(name)
    (week,) = load_scenarios(case, limit=1)
    demand = week.rows[:, : case.grid.loads].sum(axis=1) / case.grid.default_row[: case.grid.loads].sum()
    assert 0.4 < demand.min() < 0.7 and 0.85 < demand.max() < 1.15
    assert np.isfinite(Twin(case.grid).follow(week.rows)).all()


def test_written_scenario_round_trips(case, source_scenarios, tmp_path):
    scenario = replace(split_scenario(source_scenarios[0], 1)[1], maintenance=np.array([[3, 5, 9]]))
    write_scenario(case, scenario, tmp_path / "one")
    (reloaded,) = load_scenarios(case, tmp_path)
    assert reloaded.rows == pytest.approx(scenario.rows, rel=1e-6)
    assert reloaded.maintenance.tolist() == [[3, 5, 9]]
    assert (reloaded.start, reloaded.interval, reloaded.maintenance_probabilities) == (
        scenario.start,
        scenario.interval,
        scenario.maintenance_probabilities,
    )


def test_names_like_formulas_are_written_as_text(case, source_scenarios, tmp_path):
    formula_case = replace(case, grid=replace(case.grid, load_names=("=1+1", *case.grid.load_names[1:])))
    write_scenario(formula_case, day := split_scenario(source_scenarios[0], 1)[0], tmp_path / "one")
    assert (tmp_path / "one/load_p.csv").read_text().startswith('"load_p:=1+1";')
    assert load_scenarios(formula_case, tmp_path)[0].rows[:, 0].tolist() == day.rows[:, 0].tolist()


def test_segments_are_disjoint_and_keep_their_outages(source_scenarios):
    segments = split_scenario(replace(source_scenarios[0], maintenance=np.array([[7, 800, 900]])), days=3)
    assert np.array_equal(np.concatenate([segment.rows for segment in segments]), source_scenarios[0].rows)
    assert [segment.maintenance.tolist() for segment in segments] == [[[7, 800, 864]], [[7, 0, 36]], []]


def test_resampling_rejects_less_than_a_day(case, source_scenarios):
    with pytest.raises(UserError, match="no scenario covers a whole day"):
        next(generate_scenarios(case, [replace(source_scenarios[0], rows=source_scenarios[0].rows[:100])], 1, 1, 0))


@pytest.mark.parametrize(
    "name", ["Steel\nmill", 'a;"b", c', "time", "Total", "12", "Mill [kW]", "Town.q", "# 3", "1:00"]
)
def test_unusual_names_round_trip(triangle_case, tmp_path, name):
    renamed_case = replace(triangle_case, grid=replace(triangle_case.grid, load_names=(name, "Town")))
    (scenario,) = generate_scenarios(renamed_case, (), count=1, days=1, seed=0)
    write_scenario(renamed_case, scenario, tmp_path / "one")
    assert load_scenarios(renamed_case, tmp_path)[0].rows == pytest.approx(scenario.rows)
