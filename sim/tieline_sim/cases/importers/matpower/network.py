"""Building a pandapower network whose plain `runpp` gives the flows of MATPOWER's `runpf`.

pandapower's `from_ppc` does not: it assigns voltage control to generators that are out of service, puts every tap at
the higher voltage, and turns a transformer's line charging into an inductive magnetising branch.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandapower as pp
import pandas as pd
from pandapower.pypower.idx_bus import NONE, PQ, PV, REF

from tieline_sim.cases.importers.matpower.reader import read_matpower_case, reject_rows
from tieline_sim.model.case import Case
from tieline_wire.common.errors import UserError

_DEFAULT_KV = 110.0  # for a case without base voltages; no loading depends on it
_UNRATED = 99999.0  # pandapower's placeholder for a missing rating, in MVA or kA
_MIN_X_TO_R = 1e-6  # pandapower's DC initialisation divides by the reactance


def read_matpower(path: Path) -> pp.pandapowerNet:
    """Read an .m or .mat file. An impedance has its rating in the extra column `rating_mva`."""
    base_mva, bus, gen, branch, dcline = read_matpower_case(path)
    bus["BASE_KV"] = bus.BASE_KV.where(bus.BASE_KV > 0, _DEFAULT_KV)
    net = pp.create_empty_network(sn_mva=base_mva, add_stdtypes=False)
    _create_buses(net, bus)
    _create_generators(net, bus, gen)
    _create_branches(net, bus, branch)
    _create_dc_lines(net, dcline)
    # Start Newton's method where MATPOWER does. From pandapower's DC start, some cases reach a wrong solution.
    if bus.VA.nunique() > 1 and bus.VM[bus.BUS_TYPE != NONE].gt(0).all():
        pp.set_user_pf_options(net, init_vm_pu=bus.VM.tolist(), init_va_degree=bus.VA.tolist())
    return net


def apply_impedance_ratings(case: Case, net: pp.pandapowerNet) -> Case:
    """Return `case`, converted from `net`, with the limits in `net.impedance.rating_mva` if that column exists."""
    limits = dict(zip(case.grid.line_names, case.grid.line_limit, strict=True))
    for index, rating_mva in net.impedance.get("rating_mva", pd.Series()).dropna().items():
        for name in {net.impedance.name[index], f"impedance_{index}"} & set(limits):  # the latter replaces a duplicate
            limits[name] = rating_mva / case.grid.base_mva
    return replace(case, grid=replace(case.grid, line_limit=np.array(list(limits.values()))))


def _create_buses(net: pp.pandapowerNet, bus: pd.DataFrame) -> None:
    """Create the buses with their loads and shunts. A negative demand becomes a static generator."""
    pp.create_buses(
        net,
        len(bus),
        bus.BASE_KV.to_numpy(),
        index=bus.index,
        name=[name or str(number) for number, name in bus.name.items()],
        zone=(bus.ZONE if bus.ZONE.nunique() > 1 else bus.BUS_AREA).to_numpy(),
        in_service=(bus.BUS_TYPE != NONE).to_numpy(),
        max_vm_pu=bus.VMAX.to_numpy(),
        min_vm_pu=bus.VMIN.to_numpy(),
    )
    loads = bus[(bus.PD > 0) | ((bus.PD == 0) & (bus.QD != 0))]
    pp.create_loads(net, loads.index, loads.PD.to_numpy(), loads.QD.to_numpy())
    sources = bus[bus.PD < 0]
    pp.create_sgens(net, sources.index, -sources.PD.to_numpy(), -sources.QD.to_numpy())
    shunts = bus[(bus.GS != 0) | (bus.BS != 0)]
    pp.create_shunts(net, shunts.index, q_mvar=-shunts.BS.to_numpy(), p_mw=shunts.GS.to_numpy())


def _create_generators(net: pp.pandapowerNet, bus: pd.DataFrame, gen: pd.DataFrame) -> None:
    """On a PV or reference bus the first generator in service controls the voltage. The others are static."""
    gen = gen.assign(in_service=gen.GEN_STATUS > 0)
    running = gen[gen.in_service]
    bus_type = bus.BUS_TYPE.copy()
    has_generation = bus.index.isin(running.GEN_BUS)
    if not (has_generation & (bus_type == REF)).any():  # MATPOWER then takes the first PV bus
        if (candidates := bus.index[has_generation & (bus_type == PV)]).empty:
            raise UserError("the case has no slack: no reference or PV bus has a generator in service")
        bus_type[candidates[0]] = REF
    is_first = ~gen.sort_values("in_service", ascending=False, kind="stable").GEN_BUS.duplicated().sort_index()
    gen_type = gen.GEN_BUS.map(bus_type).where(is_first, PQ)
    # Where the generators on a bus disagree, MATPOWER uses the set point of the last one in service.
    gen["VG"] = gen.GEN_BUS.map(running.groupby("GEN_BUS").VG.last()).fillna(gen.VG)
    columns = {"name": "name", "in_service": "in_service"}
    columns |= {"max_p_mw": "PMAX", "min_p_mw": "PMIN", "max_q_mvar": "QMAX", "min_q_mvar": "QMIN"}

    for _, row in gen[gen_type == REF].iterrows():
        values = {keyword: row[column] for keyword, column in columns.items()}
        pp.create_ext_grid(net, row.GEN_BUS, row.VG, bus.VA[row.GEN_BUS], **values)
    columns |= {"buses": "GEN_BUS", "p_mw": "PG", "sn_mva": "MBASE"}
    for create, rows, set_point in (
        (pp.create_gens, gen[gen_type == PV], {"vm_pu": "VG"}),
        (pp.create_sgens, gen[~gen_type.isin([REF, PV])], {"q_mvar": "QG"}),
    ):
        create(net, **{keyword: rows[column].to_numpy() for keyword, column in (columns | set_point).items()})


def _create_branches(net: pp.pandapowerNet, bus: pd.DataFrame, branch: pd.DataFrame) -> None:
    is_connected = bus.BUS_TYPE != NONE
    branch = branch.assign(
        in_service=(branch.BR_STATUS != 0) & branch.F_BUS.map(is_connected) & branch.T_BUS.map(is_connected),
        TAP=branch.TAP.replace(0, 1),
        RATE_A=branch.RATE_A.where((branch.RATE_A > 0) & np.isfinite(branch.RATE_A)),
        BR_X=branch.BR_X.where(branch.BR_X != 0, _MIN_X_TO_R * branch.BR_R),
    )
    reject_rows("branch", branch.in_service & (branch.BR_X == 0), "BR_R and BR_X are both 0. Merge its two buses")
    reject_rows("branch", branch.in_service & (branch.F_BUS == branch.T_BUS), "F_BUS and T_BUS are the same bus")
    reject_rows("branch", branch.TAP < 0, "TAP is negative")
    branch["BR_X"] = branch.BR_X.replace(0, 1)  # out of service, but pandapower still inverts it

    # MATPOWER's tap is at F_BUS. Where that is the lower voltage, use the equivalent branch in the other direction.
    flipped = branch.assign(
        F_BUS=branch.T_BUS,
        T_BUS=branch.F_BUS,
        BR_R=branch.BR_R * branch.TAP**2,
        BR_X=branch.BR_X * branch.TAP**2,
        BR_B=branch.BR_B / branch.TAP**2,
        TAP=1 / branch.TAP,
        SHIFT=-branch.SHIFT,
    )
    is_step_up = branch.F_BUS.map(bus.BASE_KV) < branch.T_BUS.map(bus.BASE_KV)
    branch = pd.concat([branch[~is_step_up], flipped[is_step_up]]).sort_index()
    branch = branch.assign(from_kv=branch.F_BUS.map(bus.BASE_KV), to_kv=branch.T_BUS.map(bus.BASE_KV))

    is_line = (branch.from_kv == branch.to_kv) & (branch.TAP == 1) & (branch.SHIFT == 0)
    _create_lines(net, branch[is_line].reset_index(drop=True))
    transformers = branch[~is_line].reset_index(drop=True)
    _create_transformers(net, transformers[transformers.BR_B == 0])
    _create_impedances(net, transformers[transformers.BR_B != 0])


def _create_lines(net: pp.pandapowerNet, rows: pd.DataFrame) -> None:
    base_ohm = rows.from_kv**2 / net.sn_mva
    pp.create_lines_from_parameters(
        net,
        rows.F_BUS.to_numpy(),
        rows.T_BUS.to_numpy(),
        length_km=1,
        r_ohm_per_km=rows.BR_R * base_ohm,
        x_ohm_per_km=rows.BR_X * base_ohm,
        c_nf_per_km=rows.BR_B / base_ohm / (2 * np.pi * net.f_hz) * 1e9,
        max_i_ka=(rows.RATE_A / rows.from_kv / np.sqrt(3)).fillna(_UNRATED),
        name=rows.name,
        in_service=rows.in_service,
    )


def _create_transformers(net: pp.pandapowerNet, rows: pd.DataFrame) -> None:
    sn_mva = rows.RATE_A.fillna(_UNRATED)
    percent = 100 * sn_mva / net.sn_mva
    pp.create_transformers_from_parameters(
        net,
        rows.F_BUS.to_numpy(),
        rows.T_BUS.to_numpy(),
        sn_mva=sn_mva,
        vn_hv_kv=rows.from_kv,
        vn_lv_kv=rows.to_kv,
        vkr_percent=rows.BR_R * percent,
        vk_percent=np.sign(rows.BR_X) * np.hypot(rows.BR_R, rows.BR_X) * percent,
        pfe_kw=0,
        i0_percent=0,
        shift_degree=rows.SHIFT,
        tap_side="hv",
        tap_changer_type="Ratio",
        tap_neutral=0,
        tap_pos=np.sign(rows.TAP - 1),
        tap_step_percent=100 * (rows.TAP - 1).abs(),
        name=rows.name,
        in_service=rows.in_service,
        index=rows.index,
    )


def _create_impedances(net: pp.pandapowerNet, rows: pd.DataFrame) -> None:
    """Create the transformers that have line charging, which pandapower's transformer model cannot represent.

    An impedance is a general two-port, so it is exact. Shunts would not follow a branch that trips or changes busbar.
    """
    series = 1 / (rows.BR_R + 1j * rows.BR_X).to_numpy()
    ratio = (rows.TAP * np.exp(1j * np.radians(rows.SHIFT))).to_numpy()
    self_admittance = series + 0.5j * rows.BR_B.to_numpy()
    columns: dict[str, np.ndarray] = {}
    for direction, transfer, total in (
        ("ft", series / ratio.conj(), self_admittance / np.abs(ratio) ** 2),
        ("tf", series / ratio, self_admittance),
    ):
        shunt = total - transfer
        columns |= {f"r{direction}_pu": (1 / transfer).real, f"x{direction}_pu": (1 / transfer).imag}
        columns |= {f"g{direction[0]}_pu": shunt.real, f"b{direction[0]}_pu": shunt.imag}
    net.impedance = pd.DataFrame(
        {
            "name": [name or f"trafo_{index}" for index, name in rows.name.items()],
            "from_bus": rows.F_BUS,
            "to_bus": rows.T_BUS,
            "sn_mva": net.sn_mva,
            "rating_mva": rows.RATE_A,
            "in_service": rows.in_service,
            **columns,
        }
    )


def _create_dc_lines(net: pp.pandapowerNet, dcline: pd.DataFrame) -> None:
    """Create idle DC lines out of service, so that they are listed as unused.

    `runpf` ignores mpc.dcline unless `toggle_dcline` was called, so a DC line that carries power is ambiguous.
    """
    reject_rows(
        "dcline",
        (dcline.BR_STATUS != 0) & ((dcline.PF != 0) | (dcline.PT != 0)),
        "this DC line carries power, which MATPOWER only models after toggle_dcline. "
        "Set its BR_STATUS to 0 to leave it out, and add a generator at each end to include its power",
    )
    for row in dcline.itertuples():
        pp.create_dcline(net, row.F_BUS, row.T_BUS, 0, 0, 0, 1.0, 1.0, name=row.name, in_service=False)
