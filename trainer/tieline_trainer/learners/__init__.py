"""Learners, by the name that `--method` takes."""

from tieline_trainer.learners.base import Learner
from tieline_trainer.learners.ippo import IndependentPpo
from tieline_trainer.learners.maddpg import Maddpg
from tieline_trainer.learners.ppo import Ppo
from tieline_trainer.learners.q_learning import Iql, Vdn
from tieline_trainer.learners.qmix import Qmix

LEARNERS: dict[str, type[Learner]] = {
    "mappo": Ppo,
    "ippo": IndependentPpo,
    "iql": Iql,
    "vdn": Vdn,
    "qmix": Qmix,
    "maddpg": Maddpg,
}
