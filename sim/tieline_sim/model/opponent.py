"""The opponents that disconnect lines, modelled on Grid2Op's. Times are in steps."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar


@dataclass(frozen=True, kw_only=True)
class Opponent:
    """The constraints that Grid2Op's `OpponentSpace` puts on every kind of opponent.

    Each step of an attack costs 1 of the budget. Each attack adds `cooldown` to a counter that starts at `cooldown` and
    falls by 1 a step, and no attack is planned while the counter exceeds `cooldown`.
    """

    kind: ClassVar[str]
    lines: tuple[int, ...]
    max_duration: int
    cooldown: int
    initial_budget: float
    budget_per_step: float

    @property
    def shortest_duration(self) -> int:
        return max(self.max_duration, 1)

    @property
    def inactive_reason(self) -> str | None:
        """Why the opponent never attacks. None if it can."""
        if not self.lines:
            return "its opponent has no target line"
        if self.shortest_duration > self.max_duration:
            return f"each attack of its opponent would exceed max_duration = {self.max_duration}"
        if self.budget_per_step <= 0 and self.initial_budget < self.shortest_duration:
            return f"its opponent's budget of {self.initial_budget:g} is less than the cost of one attack"
        return None


@dataclass(frozen=True, kw_only=True)
class GeometricOpponent(Opponent):
    """Geometrically distributed waits and durations. Each area is attacked independently, from one budget."""

    kind = "geometric"
    mean_wait: float
    min_duration: int
    mean_extra_duration: float
    preference: float  # the ratio of the most loaded target's probability to the least loaded target's
    area_starts: tuple[int, ...] = (0,)  # the index in `lines` of each area's first target

    @property
    def shortest_duration(self) -> int:
        return self.min_duration + 1

    @property
    def areas(self) -> list[range]:
        """Each area's indices in `lines`."""
        return list(map(range, self.area_starts, (*self.area_starts[1:], len(self.lines))))


@dataclass(frozen=True, kw_only=True)
class RandomLineOpponent(Opponent):
    """Attacks a uniformly chosen closed target for `max_duration`, as soon as the cooldown and the budget allow."""

    kind = "random-line"


@dataclass(frozen=True, kw_only=True)
class WeightedRandomOpponent(Opponent):
    """Attacks a closed target for `max_duration`, after a wait that is uniform below `period`."""

    kind = "weighted-random"
    period: int
    loading_scales: tuple[float, ...]  # a target's probability is proportional to its loading over its scale


@dataclass(frozen=True, kw_only=True)
class UnsupportedOpponent(Opponent):
    """An imported opponent that is not modelled. Its case can be used, but not with `--opponent`."""

    kind = "unsupported"
    reason: str
    lines: tuple[int, ...] = ()
    max_duration: int = 0
    cooldown: int = 0
    initial_budget: float = 0.0
    budget_per_step: float = 0.0

    @property
    def inactive_reason(self) -> str:
        return f"its opponent is not modelled ({self.reason})"


OPPONENT_TYPES: dict[str, type[Opponent]] = {
    opponent_type.kind: opponent_type
    for opponent_type in (GeometricOpponent, RandomLineOpponent, WeightedRandomOpponent, UnsupportedOpponent)
}


def serialize_opponent(opponent: Opponent) -> dict[str, Any]:
    return {"kind": opponent.kind, **asdict(opponent)}


def deserialize_opponent(values: dict[str, Any]) -> Opponent:
    if "kind" not in values:
        # Release 0.1.0 stored a cooldown and did not apply it. One of at most `min_duration` has no effect.
        return GeometricOpponent(**values | {"cooldown": min(values["cooldown"], values["min_duration"])})
    return OPPONENT_TYPES[values["kind"]](**{name: value for name, value in values.items() if name != "kind"})
