"""IPPO: PPO in which each actor's critic takes only that actor's local observation."""

from torch import nn

from tieline_trainer.learners.local_critics import LocalValues
from tieline_trainer.learners.ppo import Ppo


class IndependentPpo(Ppo):
    def build_critic(self) -> nn.Module:
        model_spec = self.team.model_spec
        # The last critic is the coordinator's, which receives every region's observation.
        specs = [*(region.observation_spec for region in model_spec.regions), model_spec.observation_spec]
        return LocalValues(model_spec, specs, self.settings.critic_width)
