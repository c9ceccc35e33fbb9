"""The inputs that all results of a study must share."""

from collections.abc import Sequence

from tieline_sim.cases.store import serialize_case
from tieline_sim.common.error_formatting import format_names
from tieline_sim.model.case import Case
from tieline_sim.model.scenario import Scenario
from tieline_trainer.runs.digests import compute_case_digests, compute_schedule_digest, find_changed_fields
from tieline_wire.common.documents import Record

CONDITIONS_FORMAT = 2  # format 1 omitted the opponent, the maintenance and the interval


class ScenarioDigests(Record, frozen=True):
    rows: tuple[str, ...]
    schedule: str | None


class Conditions(Record, frozen=True):
    format: int
    case: dict[str, str]  # a digest for each field
    training: ScenarioDigests
    test: ScenarioDigests
    test_names: tuple[str, ...]  # they seed the opponent
    opponent: bool

    def find_difference(self, other: "Conditions") -> str | None:
        """Name the first input in which `other` differs."""
        if changed_fields := find_changed_fields(self.case, other.case):
            return f"case ({format_names(changed_fields)})"
        for label, left, right in (("training", self.training, other.training), ("test", self.test, other.test)):
            if left.rows != right.rows:
                return f"{label} scenarios"
            if left.schedule != right.schedule:
                return f"{label} scenarios (a start time, an interval or the maintenance)"
        if self.test_names != other.test_names:
            return "test scenarios (their names)"
        return "opponent" if self.opponent != other.opponent else None


def compute_scenario_digests(scenarios: Sequence[Scenario]) -> ScenarioDigests:
    return ScenarioDigests(tuple(scenario.digest for scenario in scenarios), compute_schedule_digest(scenarios))


def build_conditions(
    case: Case, training: ScenarioDigests, test_scenarios: Sequence[Scenario], opponent: bool
) -> Conditions:
    case_digests, names = compute_case_digests(serialize_case(case)), tuple(item.name for item in test_scenarios)
    return Conditions(
        CONDITIONS_FORMAT, case_digests, training, compute_scenario_digests(test_scenarios), names, opponent
    )
