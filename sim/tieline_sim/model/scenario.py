"""A scenario: the injections and planned outages of one episode."""

import hashlib
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path

import numpy as np

# For time series without timestamps.
DEFAULT_START = datetime(2019, 1, 1)
DEFAULT_INTERVAL = timedelta(minutes=5)


@dataclass(frozen=True)
class MaintenanceProbabilities:
    """How maintenance is drawn at random, as in Grid2Op's `maintenance_meta.json`."""

    lines: tuple[int, ...]
    start_hour: float
    end_hour: float
    daily_probability: tuple[float, ...]  # by month
    daily_limit: tuple[int, ...]  # by month
    weekdays: tuple[int, ...] = (0, 1, 2, 3, 4)


@dataclass(frozen=True, eq=False)
class Scenario:
    name: str
    rows: np.ndarray  # (rows, width) float32, laid out as `Grid.row_slices`; row 0 is the reset state
    start: datetime  # the time of row 0
    interval: timedelta
    # (outages, 3) integers: the line, its first row out, and the first row after the outage
    maintenance: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.int64))
    maintenance_probabilities: MaintenanceProbabilities | None = None
    source: Path | None = None

    @property
    def horizon(self) -> int:
        return len(self.rows) - 1

    @cached_property
    def digest(self) -> str:
        """A hash of `rows`, independent of the scenario's name and path."""
        return hashlib.sha256(np.ascontiguousarray(self.rows, np.float32).data).hexdigest()[:16]
