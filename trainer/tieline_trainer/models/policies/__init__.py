"""Policy architectures, which compute a region's action logits, by the name that `--policy` takes."""

from tieline_trainer.models.policies.base import Policy
from tieline_trainer.models.policies.graph import GraphPolicy
from tieline_trainer.models.policies.mlp import MlpPolicy
from tieline_trainer.models.policies.two_lane import TwoLanePolicy

POLICIES: dict[str, type[Policy]] = {"mlp": MlpPolicy, "two-lane": TwoLanePolicy, "graph": GraphPolicy}
