"""Tieline's controllers as Grid2Op agents."""

from pathlib import Path
from typing import Any, Self

from tieline_trainer.config.paths import RUN_FILE
from tieline_trainer.controllers.grid2op_adapter import ControllerAgent
from tieline_trainer.evaluation.loading import load_controller
from tieline_wire.bundle.manifest import MANIFEST_FILE
from tieline_wire.common.errors import UserError

__all__ = ["BundleAgent", "ControllerAgent"]


class BundleAgent(ControllerAgent):
    """Runs a bundle in the Grid2Op environment `env`, or in a `Runner` made from it."""

    def __init__(self, env: Any, bundle: str | Path) -> None:
        if not (Path(bundle) / MANIFEST_FILE).is_file() and not (Path(bundle) / RUN_FILE).is_file():
            raise UserError(f"{bundle} is not a bundle: it has no {MANIFEST_FILE}")
        self._bundle_path = str(Path(bundle).absolute())
        loaded = load_controller(self._bundle_path)
        super().__init__(env, loaded.case, loaded.controller)

    def __copy__(self) -> Self:
        """A runner copies its agent. The copy shares the loaded models, which hold no state."""
        agent = object.__new__(type(self))
        agent.__dict__ = self.__dict__ | {"_busbar": self._busbar.copy()}
        return agent

    # A runner with several processes pickles its agent, and onnxruntime's sessions cannot be pickled.
    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"controller": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"controller": load_controller(state["_bundle_path"]).controller}
