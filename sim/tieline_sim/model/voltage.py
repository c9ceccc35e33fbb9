"""Voltage bands. A band is an array (2, substations) of lower and upper bounds, in per unit."""

from dataclasses import dataclass

import numpy as np

DEFAULT_BAND = (0.9, 1.1)
VOLTAGE_TOLERANCE = 1e-4  # so that a generator which regulates at a bound is inside it
WIDENING_MARGIN = 0.01  # without it, a widened bus would lie on its bound, and any switching would cross it

Bounds = tuple[float | None, ...]  # by substation, None where unset; empty if none is set


@dataclass(frozen=True)
class VoltageLimits:
    """The network's bounds may be widened. Those that a case file sets are fixed, and take precedence."""

    enforce: bool = False  # whether training and search avoid violations; they are reported in any case
    network_min: Bounds = ()
    network_max: Bounds = ()
    fixed_min: Bounds = ()
    fixed_max: Bounds = ()


class VoltageBands:
    """Derives a band from `limits` and the voltages of the unswitched grid."""

    def __init__(self, limits: VoltageLimits, substation_count: int) -> None:
        def build_array(*bounds: Bounds) -> np.ndarray:
            return np.array([values or [None] * substation_count for values in bounds], float)

        network = build_array(limits.network_min, limits.network_max)
        self._nominal = np.where(np.isnan(network), np.array(DEFAULT_BAND)[:, None], network)
        self._fixed = build_array(limits.fixed_min, limits.fixed_max)

    def compute_band(self, unswitched_range: np.ndarray) -> np.ndarray:
        """The band, widened beyond each bound that `unswitched_range` (2, substations) violates."""
        outward = np.array([[-1.0], [1.0]])
        is_outside = (unswitched_range - self._nominal) * outward > VOLTAGE_TOLERANCE
        band = np.where(is_outside, unswitched_range + WIDENING_MARGIN * outward, self._nominal)
        return np.where(np.isnan(self._fixed), band, self._fixed)


def compute_violations(voltage: np.ndarray, band: np.ndarray) -> np.ndarray:
    """(..., substations): how far each lies outside `band`, in per unit, given `GridState.voltage`. 0 inside it."""
    busbars = voltage.reshape(*voltage.shape[:-1], band.shape[1], 2)
    distance = np.maximum(band[0, :, None] - busbars, busbars - band[1, :, None])
    return np.where((busbars > 0) & (distance > VOLTAGE_TOLERANCE), distance, 0.0).max(axis=-1)


def find_min_voltage(voltage: np.ndarray) -> float:
    """The lowest voltage of an energised busbar."""
    return float(voltage.min(where=voltage > 0, initial=np.inf))


def fill_unused_busbars(voltage: np.ndarray) -> np.ndarray:
    """`GridState.voltage` from (substations, 2) magnitudes that are 0 on unused busbars."""
    return np.where(voltage > 0, voltage, voltage[:, ::-1]).ravel()
