"""Compare the twin with pandapower on random topologies of every built-in case.

Usage: python -m benchmarks.engine_agreement [TOPOLOGIES]
"""

import sys

from tests.support.topologies import compare_engines
from tieline_sim.cases.built_in import BUILT_IN
from tieline_sim.cases.loading import load_case

if __name__ == "__main__":
    print(
        "| case | solved by both | blackout on both | blackout on one | largest loading error |\n|---|---|---|---|---|"
    )
    for name in BUILT_IN:
        agreement = compare_engines(load_case(name), int(sys.argv[1]) if sys.argv[1:] else 500, seed=1)
        counts = f"{agreement.solved} | {agreement.blackouts} | {agreement.disputes}"
        print(f"| `{name}` | {counts} | {agreement.loading_error:.0e} |")
