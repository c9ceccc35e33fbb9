"""The grid's state at one step, and the Prometheus metrics that are derived from it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tieline_sim.model.grid import Grid
from tieline_sim.model.voltage import compute_violations
from tieline_sim.simulation.single_episode import Simulation
from tieline_wire.service.metrics import Metrics


class GridSnapshot(NamedTuple):
    """It shares no array with the simulation, because the HTTP threads read it."""

    step: int
    loading: np.ndarray
    closed: np.ndarray
    busbar: np.ndarray
    voltage: np.ndarray  # (substations, 2), per unit; 0 if de-energised
    voltage_band: np.ndarray  # (2, substations)
    voltage_violation: np.ndarray  # by substation; 0 inside the band
    trips: int
    interventions: int
    blackout: bool
    done: bool

    @classmethod
    def capture(cls, simulation: Simulation) -> "GridSnapshot":
        voltage, band = simulation.voltage, simulation.voltage_band.copy()
        if simulation.blackout:
            voltage[:] = 0
        return cls(
            step=simulation.step_index,
            loading=simulation.loading,
            closed=simulation.closed,
            busbar=simulation.busbar,
            voltage=voltage.reshape(-1, 2),
            voltage_band=band,
            voltage_violation=compute_violations(voltage, band),
            trips=simulation.trips,
            interventions=simulation.interventions,
            blackout=simulation.blackout,
            done=simulation.done,
        )

    def find_split_substations(self, grid: Grid) -> list[int]:
        return np.unique(grid.element_substation[self.busbar != 0]).tolist()


class GridMetrics(Collector):
    def __init__(self, metrics: Metrics, grid: Grid) -> None:
        self._grid = grid
        self._snapshot: GridSnapshot | None = None
        self._steps = metrics.create_counter("steps", "Steps played.")
        self._episodes = metrics.create_counter("episodes", "Scenarios played to their end or to a blackout.")
        self._overloads = metrics.create_counter("overloaded_steps", "Steps with some line at or above its limit.")
        self._violations = metrics.create_counter("voltage_violation_steps", "Steps with a voltage outside its band.")
        self._trips = metrics.create_counter("line_trips", "Lines opened by their protection.")
        self._blackouts = metrics.create_counter("blackouts", "Scenarios that ended in a blackout.")
        self._interventions = metrics.create_counter("interventions", "Actions that changed the topology.")
        metrics.registry.register(self)

    def update(self, snapshot: GridSnapshot) -> None:
        previous, self._snapshot = self._snapshot, snapshot
        increments = [(self._blackouts, int(snapshot.blackout)), (self._episodes, int(snapshot.done))]
        if previous and snapshot.step:
            increments += [
                (self._steps, 1),
                (self._overloads, int(snapshot.loading.max() >= 1 and not snapshot.blackout)),
                (self._violations, int(snapshot.voltage_violation.any())),
                (self._trips, snapshot.trips - previous.trips),
                (self._interventions, snapshot.interventions - previous.interventions),
            ]
        for counter, increment in increments:
            if increment:
                counter.inc(increment)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if (snapshot := self._snapshot) is None:
            return
        line_names, substation_names = self._grid.line_names, self._grid.substation_names
        split_substations = snapshot.find_split_substations(self._grid)
        yield GaugeMetricFamily("tieline_overloaded_lines", "Lines at or above a limit.", (snapshot.loading >= 1).sum())
        yield GaugeMetricFamily("tieline_open_lines", "Lines out of service.", (~snapshot.closed).sum())
        yield GaugeMetricFamily("tieline_split_substations", "Substations on two busbars.", len(split_substations))
        yield _build_gauge(
            "line_loading_ratio",
            "A line's current over its limit.",
            ["line"],
            zip(line_names, snapshot.loading, strict=True),
        )
        yield _build_gauge(
            "voltage_pu",
            "The voltage of an energised busbar.",
            ["substation", "busbar"],
            (
                (substation_names[substation], str(busbar + 1), value)
                for (substation, busbar), value in np.ndenumerate(snapshot.voltage)
                if value and (busbar == 0 or substation in split_substations)
            ),
        )
        yield _build_gauge(
            "voltage_limit_pu",
            "A bound of a substation's voltage band.",
            ["substation", "bound"],
            (
                (substation_names[substation], ("lower", "upper")[bound], value)
                for (bound, substation), value in np.ndenumerate(snapshot.voltage_band)
            ),
        )
        yield _build_gauge(
            "voltage_violation_pu",
            "How far a substation's voltage lies outside its band.",
            ["substation"],
            zip(substation_names, snapshot.voltage_violation, strict=True),
        )


def _build_gauge(name: str, description: str, labels: Sequence[str], samples: Iterable[tuple]) -> GaugeMetricFamily:
    """Each of `samples` holds the values of `labels`, followed by the gauge's value."""
    gauge = GaugeMetricFamily(f"tieline_{name}", description, labels=labels)
    for *label_values, value in samples:
        gauge.add_metric(label_values, float(value))
    return gauge
