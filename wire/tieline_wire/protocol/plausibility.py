"""Range checks that detect measurements sent in the wrong unit, such as loadings in percent or voltages in kV."""

from typing import NamedTuple

import numpy as np

from tieline_wire.bundle.manifest import RegionManifest
from tieline_wire.protocol.messages import RefusedError, unpack_vector

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class _Range(NamedTuple):
    unit: str
    minimum: float
    maximum: float
    # Bounds for the median of the non-zero values: one line or bus may be extreme, but not most of a region.
    median_minimum: float = 0.0
    median_maximum: float = _FLOAT32_MAX


_VOLTAGE = _Range("per unit, not kV or percent", 0, 2, median_minimum=0.5)
_FLAG = _Range("0 or 1", 0, 1)
_STEP_COUNT = _Range("a number of steps", 0, _FLOAT32_MAX)
# Powers have no entry: a manifest does not record their scale.
_RANGES = {
    "loading": _Range("a fraction of the limit, not percent or amperes", 0, 10, median_maximum=3),
    "closed": _FLAG,
    "overloaded": _STEP_COUNT,
    "wait": _STEP_COUNT,
    "busbar": _FLAG,
    "cooldown": _STEP_COUNT,
    "gen_v": _VOLTAGE,
    "clock": _Range("a sine and a cosine", -1, 1),
    "voltage": _VOLTAGE,
}


class MeasurementValidator:
    """Checks the `values` of the observations and reports of one region."""

    def __init__(self, region: RegionManifest) -> None:
        self._region = region
        self._ranges = {block: limits for block, limits in _RANGES.items() if block in region.layout}
        # Bounds within which a non-zero value passes every check, so that a normal step needs one comparison.
        self._maximum = np.full(region.observation_size, _FLOAT32_MAX, np.float32)
        self._minimum = -self._maximum
        for block, limits in self._ranges.items():
            self._minimum[region.slices[block]] = limits.median_minimum or limits.minimum
            self._maximum[region.slices[block]] = min(limits.median_maximum, limits.maximum)

    def validate(self, data: bytes) -> None:
        """Raise `RefusedError` unless `data` is a finite vector of the region's size, with plausible values."""
        values = unpack_vector(data, self._region.observation_size)
        if np.count_nonzero(values[(values < self._minimum) | (values > self._maximum)]):
            for block, limits in self._ranges.items():
                self._validate_block(block, values[self._region.slices[block]], limits)

    def _validate_block(self, block: str, values: np.ndarray, limits: _Range) -> None:
        values = values[values != 0]  # an open line or an unused busbar
        if len(outliers := values[(values < limits.minimum) | (values > limits.maximum)]):
            finding = f"a value of {outliers[0]:g}"
        elif (
            len(values) and not limits.median_minimum <= (median := np.median(np.abs(values))) <= limits.median_maximum
        ):
            finding = f"a median of {median:g}"
        else:
            return
        raise RefusedError(
            "measurement", f"{block} of region {self._region.name} has {finding}: expected {limits.unit}"
        )
