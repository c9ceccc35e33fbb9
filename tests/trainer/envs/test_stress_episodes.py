from dataclasses import replace

import numpy as np
import pytest

from tieline_sim.cases.loading import load_case
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.episode_batch import ScenarioBuffer
from tieline_sim.simulation.vector_simulator import VectorSimulator
from tieline_trainer.config.settings import resolve_settings
from tieline_trainer.envs import stress_episodes
from tieline_trainer.envs.training_env import TrainingEnv
from tieline_wire.bundle.manifest import Gate

SAMPLE_COUNT = 2000


@pytest.fixture(scope="module")
def case():
    return load_case("bus14")


@pytest.fixture(scope="module")
def scenario_buffer(case):
    return ScenarioBuffer(load_scenarios(case, None))


def sample_stress_states(case, scenario_buffer, monkeypatch, **constants):
    """A simulator at the congested rows of `SAMPLE_COUNT` stress episodes, with the module `constants` overridden."""
    for name, value in (constants | {"_MAX_LEAD_STEPS": 1, "_BATCH_COUNT": 10}).items():
        monkeypatch.setattr(stress_episodes, name, value)
    sampler = stress_episodes.StressEpisodeSampler(case, scenario_buffer, 0.95, np.random.default_rng(0))
    simulator = VectorSimulator(case, scenario_buffer, SAMPLE_COUNT)
    for env_index in range(SAMPLE_COUNT):
        scenario_index, start_row, simulator.schedule.scale[env_index] = sampler.sample_episode()
        simulator.reset_episode(env_index, scenario_index, None, start_row)
    simulator.start(np.arange(SAMPLE_COUNT), Gate(None))
    return simulator


def test_stress_states_are_congested_and_exceed_the_scenario_demand(case, scenario_buffer, monkeypatch):
    simulator, load_columns = sample_stress_states(case, scenario_buffer, monkeypatch), case.grid.row_slices["load_p"]
    assert (simulator.episode_status["peak"] > 0.9499).all() and (simulator.episode_status["peak"] < 1.5001).all()
    demand = (scenario_buffer.rows[simulator.episode_status["first_row"]] * simulator.schedule.scale)[
        :, load_columns
    ].sum(axis=1)
    assert demand.max() > 1.02 * scenario_buffer.rows[:, load_columns].sum(axis=1).max()
    assert (simulator.schedule.scale[:, case.grid.row_slices["gen_v"]] == 1).all()


def test_rare_congestion_classes_are_oversampled(case, scenario_buffer, monkeypatch):
    def measure_rare_line_fraction(**constants):
        peak_lines = sample_stress_states(case, scenario_buffer, monkeypatch, **constants).state.loading.argmax(axis=1)
        return np.sort(np.bincount(peak_lines))[:-2].sum() / SAMPLE_COUNT

    assert measure_rare_line_fraction() > 1.5 * measure_rare_line_fraction(_BALANCING_EXPONENT=0.0) > 0


def test_stress_env_fraction_is_the_same_with_and_without_a_coordinator(case, scenario_buffer):
    settings = resolve_settings({"grids": 40, "drills": 0.75, "coordinator_dropout": 0.2, "review": 6})
    env = TrainingEnv(case, scenario_buffer, settings, 3, np.random.default_rng(0))
    status, state, copied_topology_count = env.simulator.episode_status, env.simulator.state, 0
    is_stress_env = status["horizon"] <= stress_episodes.STRESS_EPISODE_STEPS
    assert (is_stress_env.sum(), is_stress_env[~env.coordinated].sum()) == (30, 6)
    for _ in range(60):  # only full episodes switch, so a split in a stress episode was copied at its reset
        env.step(np.where(is_stress_env[:, None, None], [-1, 0], [3, 0b10110]))
        np.testing.assert_array_equal(status["split"], state.busbar.sum(axis=1))
        copied_topology_count += status["split"][is_stress_env].any()
    assert copied_topology_count


def test_sampler_is_empty_only_if_the_scenarios_are_never_congested(case, monkeypatch):
    monkeypatch.setattr(stress_episodes, "_BATCH_COUNT", 3)
    scenario = load_scenarios(case, None)[0]

    def count_stress_states(power_scale):
        rows = scenario.rows.copy()
        rows[:, : case.grid.row_slices["gen_v"].start] *= power_scale
        scenario_buffer = ScenarioBuffer([replace(scenario, rows=rows)])
        return len(stress_episodes.StressEpisodeSampler(case, scenario_buffer, 0.95, np.random.default_rng(0)))

    assert count_stress_states(1.0) > 0
    assert count_stress_states(0.4) == 0
