"""Peak training memory on the full bus36 action space, and the inference time of the largest exported agent.

python -m benchmarks.large_catalogue [POLICY]
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tieline_sim.model.observations import ObservationSpec
from tieline_trainer.runs.run import BEST_CHECKPOINT, Run
from tieline_wire.bundle.inference import BundlePolicy

DECISION_COUNT = 1000


def run_trainer(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "tieline_trainer", *map(str, arguments)], check=True, stdout=sys.stderr)


def main(policy: str = "two-lane") -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        run, bundle = Run(Path(temporary_directory, "run")), Path(temporary_directory, "bundle")
        # Long enough for both imitation and PPO to take steps.
        options = "--case bus36 --catalogue 0 --drills 0 --workers 1 --minutes 0.3 --clock cpu --validations 1"
        run_trainer("fit", *options.split(), "--policy", policy, "--out", run.directory)
        gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
        run_trainer("export", run.directory, "--out", bundle)
        agent = max(BundlePolicy(bundle).agents, key=lambda candidate: candidate.region.action_count)
        spec = ObservationSpec(run.model_spec.case.grid, agent.region.substations)
        observations = run.load(BEST_CHECKPOINT)["observations"].numpy()[:, spec.index]
        milliseconds = []
        for index in range(DECISION_COUNT):
            start_time = time.process_time()
            agent.act(observations[[index % len(observations)]], np.ones(1, bool))
            milliseconds.append(1000 * (time.process_time() - start_time))
        size = (bundle / agent.region.model.file).stat().st_size
    median, p99 = np.percentile(milliseconds, [50, 99])
    print(f"{policy}: {gigabytes:.1f} GB peak in training; a model of {size / 1e6:.0f} MB", end=" ")
    print(f"decides among {agent.region.action_count:,} actions in {median:.2f} ms (99th percentile {p99:.2f} ms)")


if __name__ == "__main__":
    main(*sys.argv[1:])
