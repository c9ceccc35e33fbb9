"""Each kind of opponent against Grid2Op's own. Seeded, with bounds of about four standard errors."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from tests.support.grid2op_environments import LINE_NAMES, make_environment, write_environment
from tests.support.lockstep import assert_episodes_agree
from tieline_sim.cases.importers.grid2op.config import read_config
from tieline_sim.cases.importers.grid2op.opponent import read_opponent
from tieline_sim.cases.loading import load_case
from tieline_sim.cases.store import deserialize_case, serialize_case
from tieline_sim.model.opponent import deserialize_opponent, serialize_opponent
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.vector_simulator import CLOSED_GATE, build_vector_simulator, run_do_nothing
from tieline_wire.common.errors import UserError

STEP_COUNT = 8000
ENV_INDICES = np.zeros(1, np.int64)
GEOMETRIC = {"attack_every_xxx_hour": 1.5, "average_attack_duration_hour": 0.5, "minimum_attack_duration_hour": 0.25}
TARGETS = ["AC", "BC", "BD"]


@pytest.fixture(scope="module")
def mesh_directory(tmp_path_factory):
    return write_environment(tmp_path_factory.mktemp("opponents"), row_count=60, ramp=0)


@pytest.fixture
def load_section(mesh_directory, tmp_path):
    """Loads the mesh with the given `[opponent]` section."""

    def load_case_file(section):
        (tmp_path / "case.toml").write_text(f"network = '{mesh_directory}'\n[opponent]\n{section}")
        return load_case(tmp_path / "case.toml")

    return load_case_file


def import_opponent(directory):
    return read_opponent(read_config(directory), tuple(LINE_NAMES))


def write_opponent(parent, class_name, lines, duration, cooldown, budget=(1000, 1), row_count=25, **options):
    config = f"""config.update(
        opponent_class={class_name}, opponent_budget_class=BaseActionBudget, opponent_action_class=PowerlineSetAction,
        opponent_attack_duration={duration}, opponent_attack_cooldown={cooldown}, opponent_init_budget={budget[0]},
        opponent_budget_per_ts={budget[1]}, kwargs_opponent={ ({"lines_attacked": lines} | options) })"""
    return write_environment(parent, config, row_count=row_count, ramp=0)


def sample_grid2op_outages(directory):
    """(steps, lines): whether Grid2Op's opponent attacks each line, given the intact grid's observation."""
    env = make_environment(directory)
    obs, space = env.reset(seed=0), env._oppSpace
    for opponent in getattr(space.opponent, "list_opponents", [space.opponent]):
        opponent._episode_max_time = STEP_COUNT
    space.reset()
    attacks = (space.attack(obs, None, None)[0] for _ in range(STEP_COUNT))
    return np.array(
        [np.zeros(env.n_line, bool) if attack is None else attack.line_set_status < 0 for attack in attacks]
    )


def sample_twin_outages(case, seed=0, step_count=STEP_COUNT):
    (scenario,) = load_scenarios(case)
    simulator = build_vector_simulator(case, [replace(scenario, rows=scenario.rows[[0] * (step_count + 1)])], seed)
    simulator.start(ENV_INDICES, CLOSED_GATE, steps=1)
    is_out = []
    for _ in range(step_count):
        simulator.advance(ENV_INDICES, np.zeros((1, 0, 2)), CLOSED_GATE, steps=1)
        is_out.append(simulator.state.closed[0] == 0)
    assert not simulator.get_result(0).blackout
    return np.array(is_out)


def measure_attacks(is_out):
    """The durations of the periods with a line out, the waits between them, and each period's first line."""
    first, end = np.flatnonzero(np.diff(is_out.any(axis=1), prepend=0, append=0)).reshape(-1, 2)[:-1].T
    return end - first, first[1:] - end[:-1], is_out[first].argmax(axis=1)


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (("RandomLineOpponent", TARGETS, 4, 15), {}),
        (("WeightedRandomOpponent", TARGETS, 4, 20), {"attack_period": 20, "rho_normalization": [1, 0.2, 2]}),
        (("WeightedRandomOpponent", TARGETS, 5, 2), {"attack_period": 30, "rho_normalization": [1, 1, 1]}),
        (("GeometricOpponent", TARGETS, 96, 30), GEOMETRIC),
        (("GeometricOpponentMultiArea", [["AC", "BC"], ["BD"]], 2, 0), GEOMETRIC),
    ],
)
def test_attack_durations_waits_and_targets_match_grid2op(tmp_path, mesh_directory, arguments, options):
    directory = write_opponent(tmp_path, *arguments, **options)
    case = replace(load_case(mesh_directory), opponent=import_opponent(directory))
    expected, actual = sample_grid2op_outages(directory), sample_twin_outages(case)
    for area in arguments[1] if isinstance(arguments[1][0], list) else [arguments[1]]:
        lines = [case.grid.line_names.index(name) for name in area]
        expected_samples, actual_samples = measure_attacks(expected[:, lines]), measure_attacks(actual[:, lines])
        assert len(actual_samples[0]) == pytest.approx(len(expected_samples[0]), rel=0.15)
        assert actual_samples[0].min() == expected_samples[0].min()
        for samples in zip(expected_samples, actual_samples, strict=True):
            assert stats.ks_2samp(*samples, method="asymp").pvalue > 1e-3


@pytest.mark.parametrize(("cooldown", "budget"), [(0, (100, 1)), (9, (1, 0.5)), (0, (9, 0))])
def test_attacks_on_one_line_match_grid2op_step_by_step(tmp_path, cooldown, budget):
    directory = write_opponent(tmp_path, "RandomLineOpponent", ["BC"], 4, cooldown, budget, row_count=60)
    case = load_case(directory)
    assert_episodes_agree(make_environment(directory), case, opponent_seed=0)
    assert sample_twin_outages(case, step_count=59).sum() >= 8


def test_case_file_describes_the_same_opponents_as_config_py(tmp_path, load_section):
    shared = "max_duration = 4\ncooldown = 20\ninitial_budget = 1000\nbudget_per_step = 1\nlines = ['AC', 'BD']\n"
    for class_name, options, section in (
        ("RandomLineOpponent", {}, "kind = 'random-line'"),
        ("WeightedRandomOpponent", {"attack_period": 7}, "kind = 'weighted-random'\nperiod = 7"),
        ("GeometricOpponent", GEOMETRIC, "mean_wait = 12\nmin_duration = 3\nmean_extra_duration = 3"),
    ):
        case = load_section(shared + section)
        assert case.opponent == import_opponent(write_opponent(tmp_path, class_name, ["AC", "BD"], 4, 20, **options))
        assert deserialize_case(serialize_case(case)).opponent == case.opponent
    opponent = load_section("lines = [['AC', 'BC'], ['BD']]").opponent
    assert [[opponent.lines[index] for index in area] for area in opponent.areas] == [[1, 3], [4]]


def test_attacks_depend_on_the_seed(load_section):
    case = load_section(f"lines = {TARGETS}\nkind = 'weighted-random'\nperiod = 9\ncooldown = 0")
    first, repeated, other = (sample_twin_outages(case, seed, 200).tolist() for seed in (1, 1, 2))
    assert first == repeated != other


def test_cooldown_of_a_case_saved_before_it_was_applied_has_no_effect(load_section):
    section = (
        "lines = ['AC']\nmean_wait = 5\nmin_duration = 2\nmean_extra_duration = 2\nbudget_per_step = 1\ncooldown = "
    )
    case, expected = (load_section(section + cooldown) for cooldown in ("50", "0"))
    stored = {
        key: value for key, value in serialize_opponent(case.opponent).items() if key not in ("kind", "area_starts")
    }
    cases = (replace(case, opponent=deserialize_opponent(stored)), expected, case)
    saved_outages, expected_outages, current_outages = (sample_twin_outages(item, 0, 300).tolist() for item in cases)
    assert saved_outages == expected_outages != current_outages


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("lines = ['AC']\nperiod = 5", "period does not apply to kind = 'geometric'"),
        ("lines = [['AC']]\nkind = 'random-line'", "areas"),
        ("lines = ['AC', ['BC']]", "either names"),
        ("lines = ['AC']\nkind = 'weighted-random'\nloading_scales = [1, 2]", "2 values for 1 lines"),
        ("lines = ['AC']\nmax_duration = 12", "would exceed max_duration = 12"),
        ("lines = ['AC']\ninitial_budget = 5\nbudget_per_step = 0", "budget of 5"),
    ],
)
def test_invalid_or_inactive_opponent_section_is_refused(load_section, section, message):
    with pytest.raises(UserError, match=message):
        case = load_section(section)
        run_do_nothing(case, load_scenarios(case), opponent_seed=0)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("", "has no opponent"),
        ("config['opponent_class'] = RandomLineOpponent", "has no opponent"),  # the default budget forbids any attack
        ("config['opponent_class'] = FromEpisodeDataOpponent", "opponent_class is FromEpisodeDataOpponent"),
    ],
)
def test_opponent_that_would_add_nothing_is_refused_only_when_enabled(tmp_path, config, message):
    case = load_case(write_environment(tmp_path, config))
    assert run_do_nothing(case, load_scenarios(case))[0].steps == 24
    with pytest.raises(UserError, match=message):
        run_do_nothing(case, load_scenarios(case), opponent_seed=0)
