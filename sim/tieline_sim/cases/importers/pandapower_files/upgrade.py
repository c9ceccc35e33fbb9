"""Converting a network from an older pandapower format, when its objects have not been instantiated."""

import pandapower as pp
import pandas as pd
from pandapower.control import Characteristic, SplineCharacteristic

from tieline_wire.common.errors import UserError


def upgrade_network(net: pp.pandapowerNet) -> pp.pandapowerNet:
    """Convert `net` in place to the installed pandapower's format, and return it."""
    controllers = net.controller
    net.controller = pd.DataFrame(columns=["object", "initial_run"])  # convert_format expects instances here
    pp.convert_format(net, drop_invalid_geodata=True)
    if isinstance(controllers, pd.DataFrame):
        net.controller = controllers.rename(columns={"controller": "object"})
    for table_name in ("trafo", "trafo3w"):
        _apply_impedance_characteristics(net, table_name)
    return net


def _apply_impedance_characteristics(net: pp.pandapowerNet, table_name: str) -> None:
    """Replace pandapower 2's tap-dependent impedances with their values at the current tap positions."""
    table = net[table_name]
    if "tap_dependent_impedance" not in table or "tap_dependency_table" in table:  # the latter takes precedence
        return
    rows = table[table.tap_dependent_impedance.eq(True)]
    for column in rows.filter(regex=r"^vkr?_(\wv_)?percent_characteristic$"):
        for index, characteristic_index in rows[column].dropna().items():
            points = net.get("characteristic", {}).get("object", {}).get(characteristic_index)
            if not isinstance(points, dict):
                raise UserError(
                    f"{table_name} {index}: its {column} is {characteristic_index}, "
                    "which is not a Characteristic or SplineCharacteristic in the characteristic table"
                )
            characteristic = (SplineCharacteristic if points["is_spline"] else Characteristic)(
                None,
                points["x_vals"],
                points["y_vals"],
                interpolator_kind=points.get("interpolator_kind", "interp1d"),
                **points.get("kwargs", {}),
            )
            table.loc[index, column.removesuffix("_characteristic")] = float(characteristic(rows.tap_pos[index]))
    table["tap_dependent_impedance"] = False
