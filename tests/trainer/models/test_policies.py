"""The action mask, communication, and the two-lane and graph policies."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from pytest import approx
from torch.utils.flop_counter import FlopCounterMode

from tests.support.policies import build_learner, build_test_spec, sample_observations
from tieline_sim.model.action_types.busbar_switching import decode_patterns
from tieline_trainer.envs.action_holdout import select_unseen_actions, withhold_actions
from tieline_trainer.models.action_mask import MASKED_LOGIT, DenseActionMask, FactoredActionMask, build_action_mask
from tieline_trainer.models.communication import CommNet, TarMac
from tieline_trainer.models.policies import POLICIES
from tieline_trainer.models.policies.graph import ElementFeatures
from tieline_trainer.models.policies.two_lane import InducedAttention
from tieline_wire.common.errors import UserError


def is_forbidden(grid, slices, observation, substation, pattern):
    """A reference implementation of the mask, for one action."""
    if substation < 0:
        return False
    elements = grid.substation_elements[substation]
    on_second_busbar = decode_patterns(np.array([pattern]), len(elements))[0]
    if (
        observation[slices["cooldown"]][substation]
        or (observation[slices["busbar"]][elements] == on_second_busbar).all()
    ):
        return True
    is_closed_line = (elements < 2 * grid.lines) & (observation[slices["closed"]][elements % grid.lines] > 0)
    return bool(pattern) and not (is_closed_line[on_second_busbar].any() and is_closed_line[~on_second_busbar].any())


@pytest.mark.parametrize(
    ("case", "build_mask"), [("bus14", DenseActionMask), ("bus14", FactoredActionMask), ("bus36", build_action_mask)]
)
def test_mask_matches_the_reference_rules(case, build_mask):
    model_spec, rng = build_test_spec(case), np.random.default_rng(0)
    grid, slices, region = model_spec.case.grid, model_spec.observation_spec.slices, model_spec.regions[1]
    mask, actions, expected_masked = build_mask(region), region.action_space.actions, []
    for observation in sample_observations(model_spec, 40):
        observation[slices["closed"]] = rng.random(grid.lines) < rng.choice([0.3, 1])
        observation[slices["cooldown"]] = rng.choice([0, 0, 0, 3], grid.substations)
        applied_index = rng.integers(1, len(actions))
        elements = grid.substation_elements[actions[applied_index, 0]]
        observation[slices["busbar"]][elements] = decode_patterns(actions[[applied_index], 1], len(elements))[0]
        mask_values = mask(torch.from_numpy(observation[None, region.observation_spec.index]))[0]
        for action in {applied_index, *np.flatnonzero(actions[:, 1] == 0), *rng.integers(len(actions), size=50)}:
            expected_masked.append(is_forbidden(grid, slices, observation, *actions[action]))
            assert mask_values[action] == MASKED_LOGIT * expected_masked[-1]
    assert 0.2 < np.mean(expected_masked) < 0.8


def test_mask_of_65_000_actions_uses_under_32_bytes_per_action():
    model_spec = build_test_spec("bus36")
    region = model_spec.regions[1]
    buffer_bytes = sum(buffer.nbytes for buffer in build_action_mask(region).buffers())
    assert region.action_space.size > 65_000 and buffer_bytes < 32 * region.action_space.size


def test_commnet_averages_the_messages_of_the_other_present_regions():
    messages = torch.tensor([[1.0], [2], [6]]).expand(3, -1, -1)
    received = CommNet.aggregate_messages(messages, torch.tensor([[1.0, 1, 1], [1, 1, 0], [1, 0, 0]]))[:, :, 0]
    assert received[0].tolist() == [4, 3.5, 1.5] and received[1, :2].tolist() == [2, 1] and received[2, 0] == 0


def test_tarmac_weights_values_by_query_key_attention():
    messages = torch.zeros(3, 3, 32)
    messages[:, 0, 0], messages[:, 1, 8] = 8**0.5, math.log(3)  # region 0 attends to 1 three times as much as to 2
    messages[:, :, 16] = torch.tensor([100.0, 4, 8])
    received = TarMac.aggregate_messages(messages, torch.tensor([[1.0, 1, 1], [1, 0, 1], [1, 0, 0]]))
    assert received[:, 0, 0].tolist() == approx([0.75 * 4 + 0.25 * 8, 8, 0])


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("messages", ["none", "commnet"])
def test_actor_depends_on_other_regions_only_through_messages(policy, messages):
    multi_agent_policy = build_learner(policy=policy, messages=messages, coordinator="flat").team
    observations, local_positions = (
        sample_observations(multi_agent_policy.model_spec, 2),
        multi_agent_policy.model_spec.regions[0].observation_spec.index,
    )
    observations[1, local_positions] = observations[0, local_positions]

    def logits_differ(observation_batch):
        _, _, logits = next(
            multi_agent_policy.compute_logits(
                multi_agent_policy.build_reports(observation_batch), observation_batch.present > 0
            )
        )
        return not torch.allclose(logits[0], logits[1], rtol=0, atol=1e-6)

    observation_batch = multi_agent_policy.build_batch(observations)
    assert logits_differ(observation_batch) == (messages != "none")
    assert not logits_differ(observation_batch._replace(coordinated=torch.zeros(2, dtype=torch.bool)))


def test_induced_attention_has_linear_cost_and_couples_all_actions():
    torch.manual_seed(0)
    block = InducedAttention()

    def count_flops(action_count):
        with FlopCounterMode(display=False) as counter:
            block(torch.zeros(action_count, 32))
        return counter.get_total_flops()

    assert count_flops(3000) - count_flops(2000) == count_flops(2000) - count_flops(1000) > 0
    embeddings = torch.randn(20, 32, requires_grad=True)
    block(embeddings)[0, 0].backward()
    assert embeddings.grad.any(dim=1).all()


def test_two_lane_computes_its_keys_once_for_each_update():
    learner = build_learner(policy="two-lane")
    policy = learner.team.actors[0].policy
    with torch.no_grad():
        before = policy.get_keys()
        assert policy.get_keys() is before
    learner.apply_gradients(policy.get_keys()[0].sum())
    with torch.no_grad():
        after = policy.get_keys()
    assert torch.allclose(after, policy.get_keys(), atol=1e-5) and not torch.allclose(after, before, atol=1e-5)


def test_graph_parameters_are_grid_independent_and_logits_do_not_depend_on_other_actions():
    full = build_test_spec()
    reduced = replace(full, action_space=withhold_actions(full.action_space, 0.5, seed=0))
    policies = [
        build_learner(spec, seed, policy="graph", coordinator="flat").team for seed, spec in enumerate((full, reduced))
    ]
    policies.append(build_learner(build_test_spec("bus36", 5), policy="graph", coordinator="flat").team)
    for multi_agent_policy in policies[1:]:
        multi_agent_policy.actors[0].policy.load_state_dict(policies[0].actors[0].policy.state_dict())
    assert (
        len(
            {sum(parameter.numel() for parameter in multi_agent_policy.parameters()) for multi_agent_policy in policies}
        )
        == 1
    )
    region, observations = full.regions[2], sample_observations(full, 4)
    full_logits, reduced_logits = (
        multi_agent_policy.actors[2].policy(torch.from_numpy(observations[:, region.observation_spec.index]), None)
        for multi_agent_policy in policies[:2]
    )
    actions = region.action_space.actions.tolist()
    kept_indices = [actions.index(action) for action in reduced.regions[2].action_space.actions.tolist()]
    assert (
        torch.allclose(full_logits[:, kept_indices], reduced_logits, atol=1e-5) and full_logits.std(dim=1).min() > 1e-3
    )


def test_graph_power_fractions_balance_at_each_substation(run):
    model_spec, observations = run.model_spec, run.load("best.pt")["observations"][:20]
    grid, region = model_spec.case.grid, model_spec.regions[2]  # it has no slack, whose output is not the scheduled one
    elements = ElementFeatures(grid, region)
    power_fractions = elements(observations[:, region.observation_spec.index])[:, :, 0]
    assert torch.allclose(elements.incidence @ power_fractions.abs(), torch.tensor(2.0))
    assert (elements.incidence @ power_fractions).abs().median() < 0.03  # line losses


def test_graph_policy_rejects_an_oversized_action_space():
    with pytest.raises(UserError, match=r"r1 has 65,.*--catalogue"):
        build_learner(build_test_spec("bus36"), policy="graph")


def test_training_and_unseen_splits_partition_the_action_space():
    def collect_splits(action_space):
        return {tuple(action) for action in action_space.actions.tolist() if action[1]}

    full = build_test_spec().action_space
    training_space = withhold_actions(full, 0.25, seed=3)
    unseen_space = select_unseen_actions(full, training_space)
    assert collect_splits(training_space) | collect_splits(unseen_space) == collect_splits(full) and not collect_splits(
        training_space
    ) & collect_splits(unseen_space)
    assert len(collect_splits(unseen_space)) == round(0.25 * len(collect_splits(full)))
    with pytest.raises(UserError, match="leaves none"):
        withhold_actions(full, 1, seed=0)
    with pytest.raises(UserError, match="trained on every split"):
        select_unseen_actions(full, full)
