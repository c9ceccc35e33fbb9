"""Small networks for the importer tests."""

import pandapower as pp

OVERHEAD_LINE_TYPE = "243-AL1/39-ST1A 110.0"


def build_triangle_network():
    net = pp.create_empty_network()
    north, south, east = (
        pp.create_bus(net, 110, name=name, zone=name == "East") for name in ("North", "South", "East")
    )
    for name, ends in {"NS": (north, south), "SE": (south, east), "NE": (north, east)}.items():
        pp.create_line(net, *ends, 5, OVERHEAD_LINE_TYPE, name=name)
    pp.create_ext_grid(net, north, name="Grid")
    pp.create_gen(net, east, 30, vm_pu=1.0, name="Dam")
    pp.create_sgen(net, south, 1150, name="Wind park")
    pp.create_load(net, south, 1200, 120, name="Steel mill")
    pp.create_load(net, east, 4, 2, name="Town")
    pp.create_load(net, east, 1, name="Old mine", in_service=False)
    return net


def build_mixed_network():
    """A switchable meshed network with every supported element type, irregular indices and duplicate names."""
    net = pp.create_empty_network(sn_mva=7)
    a, b, c, d, fused, coupled, out_of_service, stub = (
        pp.create_bus(net, 110, index=index, name=name)
        for index, name in zip(
            (40, 7, 19, 3, 88, 12, 55, 56), ("A", "twin", "twin", None, "F", "", "G", "H"), strict=True
        )
    )
    net.bus.loc[out_of_service, "in_service"] = False
    extra_high, medium, low, shifted = (pp.create_bus(net, kv) for kv in (380, 20, 10, 20))
    pairs = (
        (a, b),
        (b, c),
        (c, d),
        (d, a),
        (a, c),
        (fused, d),
        (coupled, b),
        (c, out_of_service),
        (a, stub),
        (b, fused),
        (b, d),
    )
    for index, ends in zip((9, 2, 30, 4, 15, 6, 7, 8, 1, 20, 21), pairs, strict=True):
        pp.create_line(net, *ends, 3 + index, OVERHEAD_LINE_TYPE, index=index, name="line" if index < 5 else None)
    net.line.loc[15, ["parallel", "df"]] = 2, 0.8
    net.line.loc[21, "in_service"] = False
    pp.create_switch(net, b, fused, "b")
    pp.create_switch(net, c, coupled, "b", z_ohm=0.5, in_ka=1)
    pp.create_switch(net, a, d, "b", closed=False)
    pp.create_switch(net, stub, 1, "l", closed=False)
    pp.create_ext_grid(net, extra_high, 1.02, va_degree=5)
    pp.create_ext_grid(net, d, 1.01, va_degree=2)
    pp.create_transformer(net, extra_high, a, "160 MVA 380/110 kV", tap_pos=2, index=5, parallel=2)
    shifter = {"tap_side": "lv", "tap_neutral": 0, "tap_pos": 2, "tap_step_degree": 1, "tap_changer_type": "Ideal"}
    pp.create_transformer_from_parameters(net, a, c, 100, 110, 110, 0.3, 10, 20, 0.05, index=2, **shifter)
    pp.create_transformer_from_parameters(net, b, d, 100, 110, 110, 0.3, 12, 20, -4, index=3)
    pp.create_transformer(net, c, shifted, "40 MVA 110/20 kV")
    pp.create_transformer3w(net, b, medium, low, "63/25/38 MVA 110/20/10 kV", tap_pos=-2)
    net.trafo3w[["shift_mv_degree", "shift_lv_degree"]] = 150.0, 330.0
    pp.create_impedance(net, a, b, 0.01, 0.08, 100, rtf_pu=0.012, xtf_pu=0.09, bf_pu=0.01)
    pp.create_dcline(net, a, coupled, 12, 1, 0.1, 1.0, 1.005)
    pp.create_gen(net, b, 20, 1.0, scaling=0.5)
    pp.create_gen(net, c, 99, in_service=False)
    pp.create_sgen(net, c, 15, -3, name="x", index=8)
    pp.create_sgen(net, medium, 2, 1, name="x", scaling=2)
    for bus, power in (
        (a, 30),
        (fused, 25),
        (c, 40),
        (medium, 9),
        (low, 12),
        (shifted, 15),
        (out_of_service, 5),
        (stub, 1),
    ):
        pp.create_load(net, bus, power, power / 4, scaling=0.9)
    pp.create_storage(net, d, -4, 10, q_mvar=1)
    pp.create_motor(net, low, 1, 0.9)
    pp.create_shunt(net, c, -5, step=2, max_step=3)
    pp.create_ward(net, a, 3, 1, 2, 1)
    pp.create_xward(net, c, 2, 1, 1, 1, 2, 30, 1.01)
    return net


def save_network(net, directory):
    pp.to_json(net, path := str(directory / "grid.json"))
    return path
