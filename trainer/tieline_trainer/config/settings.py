"""The settings of a run. The options of `trainer fit`, its TOML keys and the docs' table are generated from them."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from tieline_trainer.config.presets import get_preset
from tieline_wire.bundle.manifest import DEFAULT_TRUST, Gate
from tieline_wire.common.documents import Record
from tieline_wire.common.errors import UserError

PATH_SETTINGS = ("case", "scenarios")
PositiveInt = Annotated[int, Meta(ge=1, le=2**62)]
Size = Annotated[int, Meta(ge=1, le=65_536)]
ProposalCount = Annotated[int, Meta(ge=0, le=64)]
NonNegativeInt = Annotated[int, Meta(ge=0, le=2**62)]
PositiveFloat = Annotated[float, Meta(gt=0, le=1e9)]
NonNegativeFloat = Annotated[float, Meta(ge=0, le=1e9)]
Fraction = Annotated[float, Meta(ge=0, le=1)]


def _describe(description: str) -> Meta:
    return Meta(description=description)


class Settings(Record, frozen=True, kw_only=True):
    case: Annotated[str, _describe("A built-in name, a network file or a case's TOML file.")] = "bus14"
    scenarios: Annotated[
        str | None, _describe("A scenario directory, or a directory of them. Default: the case's.")
    ] = None
    regions: Annotated[
        Size | Literal["zones"] | None, _describe("Number of regions, or `zones`. Default: the case's.")
    ] = None
    seed: Annotated[
        NonNegativeInt, _describe("Random seed. With `steps` and equal `workers`, it determines the weights.")
    ] = 0
    steps: Annotated[PositiveInt | None, _describe("Training budget, in environment steps.")] = None
    minutes: Annotated[PositiveFloat | None, _describe("Training budget, in minutes.")] = None
    clock: Annotated[
        Literal["wall", "cpu"], _describe("Clock for `minutes`. `cpu` is process time, excluding validation.")
    ] = "wall"
    workers: Annotated[Size | None, _describe("Data-parallel training processes. Default: one per core.")] = None
    device: Annotated[str, _describe("Torch device for the networks: cpu or cuda.")] = "cpu"

    method: Annotated[str, _describe("Learning algorithm.")] = "mappo"
    coordinator: Annotated[
        Literal["single", "flat", "categorical", "factorized"], _describe("How regions are activated.")
    ] = "categorical"
    policy: Annotated[str, _describe("Actor architecture.")] = "mlp"
    messages: Annotated[Literal["none", "commnet", "tarmac"], _describe("Communication between the actors.")] = "none"
    gate: Annotated[
        PositiveFloat | Literal["off"], _describe("Loading threshold for a decision; `off` decides at every step.")
    ] = 0.95
    review: Annotated[NonNegativeInt, _describe("Steps between decisions while a substation is split; 0 disables.")] = 0
    opponent: Annotated[bool, _describe("Train with line attacks and random maintenance.")] = False
    width: Annotated[Size, _describe("Hidden layer size of the actors and the coordinator.")] = 128
    critic_width: Annotated[Size, _describe("Hidden layer size of a critic.")] = 256

    catalogue: Annotated[NonNegativeInt, _describe("Splits kept by action space reduction; 0 keeps all.")] = 0
    withhold: Annotated[Fraction, _describe("Fraction of those splits held out of training, drawn by `seed`.")] = 0.0
    search_decisions: Annotated[Size, _describe("Congested states sampled for action space reduction.")] = 2000
    imitation: Annotated[Fraction, _describe("Initial fraction of the budget used to imitate the search (DAgger).")] = (
        0.03
    )
    foresight: Annotated[Size, _describe("Rollout horizon of the search, in steps.")] = 16
    split_cost: Annotated[
        NonNegativeFloat, _describe("The search's penalty per split substation, in units of loading.")
    ] = 0.005
    appraisal: Annotated[
        ProposalCount, _describe("Afterstates sampled per environment and update for the shield's value; 0 disables.")
    ] = 0
    trust: Annotated[NonNegativeFloat, _describe("Value bonus that the shield adds to the policy's action.")] = (
        DEFAULT_TRUST
    )

    grids: Annotated[Size, _describe("Parallel environments per worker.")] = 512
    decisions: Annotated[Size, _describe("Rollout length: decisions per environment between updates.")] = 16
    epochs: Annotated[Size, _describe("Optimisation epochs per rollout.")] = 3
    minibatch: Annotated[Size, _describe("Minibatch size per worker, in decisions.")] = 2048
    learning_rate: Annotated[PositiveFloat, _describe("Adam's learning rate, annealed to zero over the budget.")] = 3e-3
    entropy: Annotated[NonNegativeFloat, _describe("Entropy coefficient, annealed to zero over the budget.")] = 0.15
    clip: Annotated[PositiveFloat, _describe("PPO's clip range for the probability ratio.")] = 0.3
    discount: Annotated[Fraction, _describe("Discount factor, per environment step.")] = 0.997
    trace: Annotated[Fraction, _describe("GAE's λ, per decision.")] = 0.6
    overload_cost: Annotated[Fraction, _describe("Cost of an overloaded step, as a probability of blackout.")] = 0.03
    voltage_cost: Annotated[Fraction, _describe("The same, for a step with a voltage outside its band.")] = 0.01
    switching_cost: Annotated[Fraction, _describe("Cost of an intervention, as a probability of blackout.")] = 0.004
    calm_stride: Annotated[Size, _describe("Without gate or coordinator: train on every Nth uncongested step.")] = 12

    load_spread: Annotated[Fraction, _describe("Standard deviation of an episode's load scale.")] = 0.02
    element_spread: Annotated[Fraction, _describe("Standard deviation of each injection's scale.")] = 0.03
    drills: Annotated[
        Fraction, _describe("Fraction of environments that run short stress episodes around rare congestion.")
    ] = 0.0
    retry: Annotated[Fraction, _describe("Probability of restarting from shortly before a blackout.")] = 0.8
    coordinator_dropout: Annotated[
        Fraction, _describe("Fraction of environments that run without the coordinator.")
    ] = 0.15
    agent_dropout: Annotated[Fraction, _describe("Fraction of episodes in which one agent is absent.")] = 0.03

    validations: Annotated[Size, _describe("Number of validations over the budget.")] = 8
    validation_episodes: Annotated[Size, _describe("Augmented episodes per validation.")] = 96

    @property
    def gate_rule(self) -> Gate:
        return Gate(None, 0) if self.gate == "off" else Gate(self.gate, self.review)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML: {error}") from None


def read_config(path: Path) -> dict[str, Any]:
    """Read settings from a TOML file. Paths are relative to the file."""
    return parse_config_table(read_toml(path), path.parent, str(path))


def parse_config_table(table: dict[str, Any], directory: Path, source_name: str) -> dict[str, Any]:
    """Validate a TOML table of settings and resolve its paths against `directory`."""
    values = {name.lower().replace("-", "_"): value for name, value in table.items()}
    _convert_settings(values, source_name)
    for name in PATH_SETTINGS:
        if name in values and (name == "scenarios" or (directory / values[name]).exists()):
            values[name] = str(directory / values[name])
    return values


def _convert_settings(values: dict[str, Any], source_name: str) -> Settings:
    try:
        return msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{source_name}: {str(error).replace('`$.', '`')}") from None


def resolve_settings(*layers: dict[str, Any]) -> Settings:
    """Apply `layers` of overrides, in order, to the preset for their case and method."""
    overrides: dict[str, Any] = {}
    for layer in layers:
        if layer.get("steps") and layer.get("minutes"):
            raise UserError("give the budget as steps or as minutes, not both")
        if "steps" in layer or "minutes" in layer:
            overrides |= {"steps": None, "minutes": None}
        overrides |= layer
    return _convert_settings(get_preset(_convert_settings(overrides, "settings")) | overrides, "settings")
