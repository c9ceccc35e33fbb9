"""`sim check`: a summary of a case and its scenarios, with a verdict on their suitability for training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandapower as pp

from tieline_sim.analysis.congestion import CongestionSummary
from tieline_sim.analysis.runpp_comparison import compute_runpp_difference
from tieline_sim.common.error_formatting import format_names
from tieline_sim.model.action_types.busbar_switching import MAX_ENUMERATED_ELEMENTS
from tieline_sim.model.actions import ActionSpace
from tieline_sim.model.case import Case
from tieline_sim.model.scenario import Scenario
from tieline_sim.model.voltage import VoltageBands, compute_violations
from tieline_sim.powerflow.pandapower_engine import PandapowerEngine
from tieline_sim.simulation.metrics import summarise_episodes
from tieline_sim.simulation.vector_simulator import run_do_nothing
from tieline_wire.common.errors import UserError

ENGINE_TOLERANCE = 1e-4  # in loading
_PLACEHOLDER_MVA = 9000  # more than any real line carries; the IEEE cases use 9,900
_MAJORITY_FRACTION = 0.5
_MIN_RELIEVED_FRACTION = 1 / 3
_MAX_UNSOLVED_FRACTION = 0.1
_MAX_SIMULATED_SCENARIOS = 24


@dataclass(frozen=True)
class CheckReport:
    """docs/cases.md describes each field."""

    case: str
    substations: int
    lines: int
    generators: int
    loads: int
    regions: int
    region_substations: dict[str, list[str]]
    region_actions: dict[str, int]
    scenarios: int
    days: float
    start: str
    interval_seconds: float
    total_load_mw: float
    min_total_load_mw: float
    max_total_load_mw: float
    peak_loading: float
    engine_difference: float
    runpp_difference: float | None
    highest_loading: float
    busiest_line: str
    min_voltage_pu: float
    min_voltage_substation: str
    voltage_violation_pct: float
    unwidened_violation_pct: float
    overloaded_rows_pct: float
    unsolved_rows_pct: float
    relieved_pct: float | None
    do_nothing_duration_pct: float
    placeholder_limits: int
    notes: list[str]
    verdict: str


def check_case(case: Case, scenarios: Sequence[Scenario], net: pp.pandapowerNet | None) -> CheckReport:
    """`net` is the network of `case`, read again from its source. Without it, `runpp_difference` is None."""
    grid = case.grid
    congestion = CongestionSummary(grid, scenarios)
    peak, difference = _solve_first_row(case, scenarios[0], congestion)
    runpp_difference = None if net is None else compute_runpp_difference(grid, net)
    total_loads = np.concatenate(
        [each.rows[:, grid.row_slices["load_p"]].sum(axis=1, dtype=float) for each in scenarios]
    )
    max_loadings = congestion.loading.max(axis=1)
    overloaded_fraction = float(np.mean(max_loadings >= 1))
    relieved_fraction = congestion.compute_relieved_fraction()
    placeholder_count = int((grid.line_limit * grid.base_mva >= _PLACEHOLDER_MVA).sum())
    action_counts = {name: ActionSpace.build(grid, members).size for name, members in case.regions.items()}
    verdict_conditions = {
        "engines-disagree": difference > ENGINE_TOLERANCE,
        "differs-from-runpp": runpp_difference is not None and runpp_difference > ENGINE_TOLERANCE,
        "unsolvable": congestion.unsolved_fraction > _MAX_UNSOLVED_FRACTION,
        "no-actions": max(action_counts.values()) == 1,
        "placeholder-limits": relieved_fraction is None and placeholder_count > _MAJORITY_FRACTION * grid.lines,
        "never-stressed": relieved_fraction is None,
        "overloaded": overloaded_fraction > _MAJORITY_FRACTION,
        "little-relief": relieved_fraction is not None and relieved_fraction < _MIN_RELIEVED_FRACTION,
    }
    notes = list(case.notes)
    if placeholder_count:
        notes.append(
            f"{placeholder_count} of {grid.lines} lines have no limit, "
            f"or a placeholder of {_PLACEHOLDER_MVA:,} MVA or more"
        )
    sizes = zip(grid.substation_names, grid.substation_elements, strict=True)
    if large_substations := [name for name, elements in sizes if len(elements) > MAX_ENUMERATED_ELEMENTS]:
        notes.append(f"too large to enumerate, so their splits are sampled: {format_names(large_substations)}")
    return CheckReport(
        case=case.name,
        substations=grid.substations,
        lines=grid.lines,
        generators=grid.gens,
        loads=grid.loads,
        regions=len(case.regions),
        region_substations={
            name: [grid.substation_names[i] for i in members] for name, members in case.regions.items()
        },
        region_actions=action_counts,
        scenarios=len(scenarios),
        days=sum((scenario.horizon * scenario.interval).total_seconds() for scenario in scenarios) / 86400,
        start=scenarios[0].start.isoformat(),
        interval_seconds=scenarios[0].interval.total_seconds(),
        total_load_mw=float(total_loads[0]),
        min_total_load_mw=float(total_loads.min()),
        max_total_load_mw=float(total_loads.max()),
        peak_loading=peak,
        engine_difference=difference,
        runpp_difference=runpp_difference,
        **_summarise_voltages(case, congestion),
        highest_loading=float(max_loadings.max()),
        busiest_line=grid.line_names[congestion.loading.max(axis=0).argmax()],
        overloaded_rows_pct=100 * overloaded_fraction,
        unsolved_rows_pct=100 * congestion.unsolved_fraction,
        relieved_pct=None if relieved_fraction is None else 100 * relieved_fraction,
        do_nothing_duration_pct=_compute_do_nothing_duration(case, scenarios[:_MAX_SIMULATED_SCENARIOS]),
        placeholder_limits=placeholder_count,
        notes=notes,
        verdict=next((name for name, applies in verdict_conditions.items() if applies), "ready"),
    )


def _solve_first_row(case: Case, scenario: Scenario, congestion: CongestionSummary) -> tuple[float, float]:
    """Return pandapower's maximum loading, and the twin's maximum absolute difference from pandapower."""
    state = scenario.rows[0], np.zeros(len(case.grid.element_substation), np.uint8), np.ones(case.grid.lines, bool)
    twin_flows = congestion.twin.solve(*state)
    pandapower_flows = PandapowerEngine(case, compiled=False).solve(*state)
    if twin_flows is None or pandapower_flows is None:
        engine = "the twin" if pandapower_flows else "pandapower"
        load, generation = (scenario.rows[0, case.grid.row_slices[quantity]].sum() for quantity in ("load_p", "gen_p"))
        raise UserError(
            f"{scenario.source or scenario.name}: {engine} finds no power flow for the first row, "
            f"which has {load:.4g} MW of load and {generation:.4g} MW of generation"
        )
    return float(pandapower_flows.loading.max()), float(np.abs(twin_flows.loading - pandapower_flows.loading).max())


def _summarise_voltages(case: Case, congestion: CongestionSummary) -> dict[str, Any]:
    """The voltage fields of `CheckReport`, over the sampled rows."""
    voltage = congestion.twin.compute_voltages(congestion.rows)
    energised = np.where(voltage > 0, voltage, np.nan)[:, ::2]
    voltage_range = np.stack([np.fmin.reduce(energised), np.fmax.reduce(energised)])
    bands = VoltageBands(case.voltage_limits, case.grid.substations)

    def compute_violation_pct(band: np.ndarray) -> float:
        return 100 * float(compute_violations(voltage, band).any(axis=1).mean())

    return {
        "min_voltage_pu": float(np.nanmin(voltage_range[0])),
        "min_voltage_substation": case.grid.substation_names[np.nanargmin(voltage_range[0])],
        "voltage_violation_pct": compute_violation_pct(bands.compute_band(voltage_range)),
        "unwidened_violation_pct": compute_violation_pct(bands.compute_band(np.full_like(voltage_range, np.nan))),
    }


def _compute_do_nothing_duration(case: Case, scenarios: Sequence[Scenario]) -> float:
    return summarise_episodes(run_do_nothing(case, scenarios), seconds=0)["duration_pct"]


_LIMITS_ADVICE = "Give the lines their real limits, or derive some from the scenarios:\n  {limits}"
_VERDICTS = {
    "ready": "Worth training: lines get overloaded, and switching relieves them.\n  {fit}",
    "engines-disagree": "Do not train: the twin and pandapower disagree on this network.",
    "differs-from-runpp": "Do not train: the flows differ from those of a plain runpp on this network.",
    "unsolvable": "Not worth training yet: many rows have no power flow. Check that generation and load balance.",
    "no-actions": "Not worth training: no substation can be split. That takes four elements, two of them lines.",
    "placeholder-limits": "Not worth training yet: the ratings are placeholders, so nothing is overloaded. "
    + _LIMITS_ADVICE,
    "never-stressed": "Not worth training yet: the grid is never stressed, so there is nothing to learn. "
    + _LIMITS_ADVICE,
    "overloaded": "Not worth training yet: the grid is overloaded at rest, most of the time. " + _LIMITS_ADVICE,
    "little-relief": "Hardly worth training: most of the overloads are beyond any one switching. " + _LIMITS_ADVICE,
}


def _format_interval(seconds: float) -> str:
    return f"{seconds:g} s" if seconds % 60 else f"{seconds / 60:g} min"


def _describe_runpp_difference(difference: float | None) -> str:
    if difference is None:
        return "not compared: a Grid2Op case has Grid2Op's loadings"
    return f"at the network's own set points, the loadings are within {difference:.0e} of a plain runpp"


def _describe_voltages(report: CheckReport) -> str:
    text = (
        f"at rest, lowest {report.min_voltage_pu:.3f} pu, at {report.min_voltage_substation}; "
        f"outside the band in {report.voltage_violation_pct:.1f} % of the rows"
    )
    if report.unwidened_violation_pct > report.voltage_violation_pct:
        text += f" ({report.unwidened_violation_pct:.1f} % before it is widened)"
    return text


def format_report(report: CheckReport, options: str) -> str:
    """Format `report` as text. `options` is repeated in the commands that the verdict suggests."""
    relief = (
        "" if report.relieved_pct is None else f"; one switching ends {report.relieved_pct:.0f} % of a sample of them"
    )
    rows = [
        (
            "case",
            f"{report.case}: {report.substations} substations, {report.lines} lines, "
            f"{report.generators} generators, {report.loads} loads",
        ),
        *(
            (
                f"region {name}",
                f"{len(members)} substations, {report.region_actions[name]:,} actions: {format_names(members)}",
            )
            for name, members in report.region_substations.items()
        ),
        ("scenarios", f"{report.scenarios}, of {report.days:,.1f} days in all"),
        ("time", f"the first starts at {report.start}, with a row every {_format_interval(report.interval_seconds)}"),
        (
            "total load",
            f"{report.total_load_mw:,.6g} MW in the first row; "
            f"{report.min_total_load_mw:,.6g} to {report.max_total_load_mw:,.6g} MW in all",
        ),
        (
            "first row",
            f"largest loading {report.peak_loading:.3f}; "
            f"the twin is within {report.engine_difference:.0e} of the pandapower engine",
        ),
        ("runpp", _describe_runpp_difference(report.runpp_difference)),
        ("at rest", f"largest loading {report.highest_loading:.3f}, on {report.busiest_line}"),
        ("voltage", _describe_voltages(report)),
        ("overloaded", f"{report.overloaded_rows_pct:.1f} % of the rows{relief}"),
        *([("no power flow", f"{report.unsolved_rows_pct:.2f} % of the rows")] if report.unsolved_rows_pct else []),
        (
            "doing nothing",
            f"lasts {report.do_nothing_duration_pct:.1f} % "
            f"of the first {min(report.scenarios, _MAX_SIMULATED_SCENARIOS)} scenarios",
        ),
        *(("note", note) for note in report.notes),
    ]
    width = max(len(label) for label, _ in rows)
    verdict = _VERDICTS[report.verdict].format(
        fit=f"trainer fit {options}", limits=f"sim limits {options} --out case.toml"
    )
    return "\n".join([*(f"{label:{width}}  {text}" for label, text in rows), "", verdict])
