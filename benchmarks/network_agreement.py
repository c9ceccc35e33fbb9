"""Compare the twin with pandapower on pandapower's and SimBench's networks.

Each network is solved unmodified, by `runpp` on its own tables, and then on both engines in random topologies.
Usage: python -m benchmarks.network_agreement [NAME ...]
"""

import random
import sys

import simbench

from tests.support.reference_solver import compute_base_case_error, compute_switched_error
from tieline_sim.cases.importers.solved import suppress_pandapower_logs
from tieline_sim.cases.importers.sources import list_pandapower_networks
from tieline_sim.cases.loading import load_case
from tieline_wire.common.errors import UserError

MAX_BUSES = 3000  # in pandapower.networks


def main() -> None:
    factories = list_pandapower_networks()
    for code in simbench.collect_all_simbench_codes():
        if code.split("-")[1] in ("HV", "EHV"):
            factories[code] = lambda code=code: simbench.get_simbench_net(code)
    print(f"{'network':44}{'buses':>6}{'base case':>10}{'switched':>10}{'blackouts differ':>18}")
    for name in sys.argv[1:] or factories:
        random.seed(0)
        with suppress_pandapower_logs():
            net = factories[name]()
        if len(net.bus) > MAX_BUSES and name in list_pandapower_networks():
            continue
        try:
            case = load_case(name)
        except UserError as error:
            print(f"refused: {error}")
            continue
        error, blackout_mismatches = compute_switched_error(case, topologies=5)
        print(
            f"{name:44}{len(net.bus):6}{compute_base_case_error(case, net):10.0e}{error:10.0e}{blackout_mismatches:18}",
            flush=True,
        )


if __name__ == "__main__":
    main()
