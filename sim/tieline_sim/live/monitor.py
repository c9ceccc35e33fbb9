"""The simulator's monitoring: the grid's Prometheus metrics, and the live page."""

import json
from collections import deque
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from tieline_sim.live.grid_metrics import GridMetrics, GridSnapshot
from tieline_sim.model.action_formatting import ElementNames
from tieline_sim.model.action_types.busbar_switching import encode_patterns
from tieline_sim.model.actions import ActionSpace
from tieline_sim.model.case import Case
from tieline_sim.model.scenario import Scenario
from tieline_sim.simulation.single_episode import Simulation
from tieline_wire.protocol.messages import Action
from tieline_wire.service.bundle_registry import BundleRegistry
from tieline_wire.service.lifecycle import Service

_CHART_STEPS = 576  # two days of five-minute steps
_MAX_EVENTS = 40
_STATIC_FILES = {"/": ("text/html", "index.html"), "/live.js": ("text/javascript", "live.js")}
_STATIC_FILES["/live.css"] = ("text/css", "live.css")


class _PageState(NamedTuple):
    """Replaced as a whole at each step, because the HTTP threads read it."""

    scenario: Scenario
    snapshot: GridSnapshot
    actions: dict[str, Action]


class LiveMonitor:
    def __init__(self, service: Service, case: Case, registry: BundleRegistry) -> None:
        self._case, self._registry, self._names = case, registry, ElementNames(case.grid)
        self._action_space = ActionSpace(case.grid)
        self._region_by_substation = {
            substation: region.name for region in registry.manifest.regions for substation in region.substations
        }
        self._state: _PageState | None = None
        self._peaks: deque[tuple[int, float]] = deque(maxlen=_CHART_STEPS)
        self._events: deque[dict[str, Any]] = deque(maxlen=_MAX_EVENTS)

        self._metrics = GridMetrics(service.metrics, case.grid)

        routes = service.web.routes
        routes |= {
            path: (kind, (files(__package__) / "static" / name).read_bytes)
            for path, (kind, name) in _STATIC_FILES.items()
        }
        routes["/grid.json"] = ("application/json", lambda: json.dumps(self._describe_grid()).encode())
        routes["/state.json"] = ("application/json", lambda: json.dumps(self._describe_state()).encode())

    def record_state(self, scenario: Scenario, simulation: Simulation, actions: dict[str, Action]) -> None:
        """Record the state after a reset, or after a step with `actions`."""
        snapshot = GridSnapshot.capture(simulation)
        self._metrics.update(snapshot)
        if self._state is None or snapshot.step == 0:
            self._peaks.clear()
            self._add_event(snapshot, "scenario", f"scenario {scenario.name} begins")
        else:
            self._record_changes(self._state.snapshot, snapshot)
        if snapshot.blackout:
            self._add_event(snapshot, "blackout", "blackout")
        else:
            self._peaks.append((snapshot.step, round(float(snapshot.loading.max()), 4)))
        self._state = _PageState(scenario, snapshot, actions)

    def _record_changes(self, previous: GridSnapshot, snapshot: GridSnapshot) -> None:
        grid = self._case.grid
        if snapshot.interventions > previous.interventions:
            patterns = encode_patterns(grid, snapshot.busbar)
            for substation in np.unique(grid.element_substation[snapshot.busbar != previous.busbar]).tolist():
                text = self._action_space.describe_action((substation, int(patterns[substation])))
                self._add_event(snapshot, "action", text, self._region_by_substation[substation])
        for line in np.flatnonzero(snapshot.closed != previous.closed):
            change = "recloses" if snapshot.closed[line] else "goes out"
            self._add_event(snapshot, "line", f"line {self._names.lines[line]} {change}")
        for substation in np.flatnonzero((snapshot.voltage_violation > 0) & (previous.voltage_violation == 0)):
            text = f"substation {self._names.substations[substation]} leaves its voltage band"
            self._add_event(snapshot, "voltage", text)

    def _add_event(self, snapshot: GridSnapshot, kind: str, text: str, region: str | None = None) -> None:
        self._events.appendleft({"step": snapshot.step, "kind": kind, "text": text, "region": region})

    def _describe_grid(self) -> dict[str, Any]:
        grid, manifest = self._case.grid, self._registry.manifest
        return {
            "case": self._case.name,
            "fingerprint": manifest.fingerprint,
            "regions": manifest.region_names,
            "substations": [
                {"name": name, "x": x, "y": y, "region": self._region_by_substation[index]}
                for index, (name, (x, y)) in enumerate(
                    zip(self._names.substations, grid.position.tolist(), strict=True)
                )
            ],
            "lines": [
                {"name": name, "ends": ends}
                for name, *ends in zip(
                    self._names.lines, grid.line_origin.tolist(), grid.line_extremity.tolist(), strict=True
                )
            ],
        }

    def _describe_state(self) -> dict[str, Any] | None:
        if self._state is None:
            return None
        scenario, snapshot, actions = self._state
        default_mode = "waiting" if snapshot.step == 0 else "missing"
        return {
            "fingerprint": self._registry.manifest.fingerprint,
            "bundle": self._registry.in_use,
            "scenario": scenario.name,
            "step": snapshot.step,
            "horizon": scenario.horizon,
            "time": f"{scenario.start + snapshot.step * scenario.interval:%Y-%m-%d %H:%M}",
            "blackout": snapshot.blackout,
            "loading": snapshot.loading.astype(float).round(4).tolist(),
            "closed": snapshot.closed.tolist(),
            "line_busbar": snapshot.busbar[: 2 * self._case.grid.lines].reshape(2, -1).T.tolist(),
            "split": snapshot.find_split_substations(self._case.grid),
            "voltage": snapshot.voltage.astype(float).round(4).tolist(),
            "voltage_band": snapshot.voltage_band.T.astype(float).round(4).tolist(),
            "out_of_band": np.flatnonzero(snapshot.voltage_violation).tolist(),
            "modes": [
                actions[name].mode if name in actions else default_mode for name in self._registry.manifest.region_names
            ],
            "peaks": list(self._peaks),
            "events": list(self._events),
        }
