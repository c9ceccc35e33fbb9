"""Kill and freeze the daemons at random while they play, and then audit every step that they recorded.

python -m benchmarks.live_soak BUNDLE

In the second half the simulator, the coordinator and the first agent are only frozen, so that their memory can grow.
"""

import random
import signal
import socket
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import click
import numpy as np

from tests.support.harness import get_metric, get_samples, start_daemon, wait_until
from tieline_sim.cases.store import read_case
from tieline_sim.model.observations import ObservationSpec
from tieline_sim.powerflow.twin import Twin
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.single_episode import Simulation
from tieline_wire.bundle.manifest import CASE_DIRECTORY, read_manifest
from tieline_wire.service.recording import find_recordings, read_recording
from tieline_wire.transport.keys import generate_keys, get_agent_role, get_key_path, write_keys

DEADLINE = 0.25
HANG_TIMEOUT_SECONDS = 10
MAX_GROWTH_MB = 2


class Deployment:
    def __init__(self, stack: ExitStack, bundle: Path, directory: Path) -> None:
        regions = read_manifest(bundle).region_names
        write_keys(generate_keys(regions), directory)
        with (
            socket.create_server(("127.0.0.1", 0)) as first_socket,
            socket.create_server(("127.0.0.1", 0)) as second_socket,
        ):
            peers = {
                role: f"127.0.0.1:{bound_socket.getsockname()[1]}"
                for role, bound_socket in (("simulator", first_socket), ("coordinator", second_socket))
            }
        self._stack, self._directory, self._earlier_steps = stack, directory, 0
        self._commands = {
            "simulator": (("sim", "serve", bundle, "--loop"), {"listen": peers["simulator"], "deadline": DEADLINE}),
            "coordinator": (("coordinator", "run", bundle), {"listen": peers["coordinator"]}),
            **{get_agent_role(name): (("agent", "run", bundle), {"region": name, **peers}) for name in regions},
        }
        self.daemons = {}
        for role in self._commands:
            self.start(role)

    def start(self, role: str) -> None:
        arguments, options = self._commands[role]
        key = get_key_path(self._directory, role)
        self.daemons[role] = start_daemon(self._stack, *arguments, key=key, record=self._directory, **options)

    def kill(self, role: str) -> None:
        if role == "simulator":
            self._earlier_steps = self.get_step_count()
        self.daemons[role].kill()

    def get_step_count(self) -> int:
        return self._earlier_steps + int(get_metric(self.daemons["simulator"], "steps_total"))

    def wait_for_step(self, target: int) -> None:
        """Wait for step `target`. Fails if stepping stalls, or if a daemon does not reconnect."""
        wait_until(lambda: all(map(self._is_joined, self.daemons)), HANG_TIMEOUT_SECONDS)
        while (steps := self.get_step_count()) < target:
            time.sleep(0.2)
            wait_until(lambda: self.get_step_count() > steps, HANG_TIMEOUT_SECONDS)

    def get_memory_mb(self, role: str) -> float:
        return get_samples(self.daemons[role], "process_resident_memory_bytes")[0].value / 1e6

    def _is_joined(self, role: str) -> bool:
        return all(sample.value for sample in get_samples(self.daemons[role], "tieline_peer_up"))


def inject_faults(deployment: Deployment, steps: int, faults: int, rng: random.Random) -> float:
    """Returns the largest growth in memory, in MB."""
    roles = list(deployment.daemons)
    never_killed, counts, memory = roles[:3], Counter(), {}
    for fault_index in range(faults):
        deployment.wait_for_step(steps * fault_index // faults)
        if fault_index == faults * 6 // 10:
            memory = {role: deployment.get_memory_mb(role) for role in never_killed}
        targets = rng.sample(roles, rng.choice([1, 1, 2]))
        killed = [
            role for role in targets if rng.random() < 0.5 and (2 * fault_index < faults or role not in never_killed)
        ]
        frozen = [role for role in targets if role not in killed]
        for role in killed:
            deployment.kill(role)
        for role in frozen:
            deployment.daemons[role].process.send_signal(signal.SIGSTOP)
        time.sleep(rng.uniform(0, 3 * DEADLINE))
        for role in frozen:
            deployment.daemons[role].process.send_signal(signal.SIGCONT)
        for role in killed:
            deployment.start(role)
        counts.update(kills=len(killed), freezes=len(frozen), simulator="simulator" in killed)
    deployment.wait_for_step(steps)
    print(
        f"{deployment.get_step_count():,} steps, {counts['kills']} kills ({counts['simulator']} of the simulator), ",
        end="",
    )
    print(f"{counts['freezes']} freezes; no hang, and every process rejoined each time")
    growth = {role: deployment.get_memory_mb(role) - before for role, before in memory.items()}
    for role, before in memory.items():
        print(f"{role}: {before:.1f} MB, and {growth[role]:+.1f} MB over the last 40 % of the run")
    return max(growth.values())


def audit_recordings(bundle: Path, directory: Path) -> Counter:
    """Check each applied action against its agent's own record, and each observation against a replay on the twin.

    The replay applies only the recorded actions, each at its own step and from its own region's catalogue.
    """
    manifest, case = read_manifest(bundle), read_case(bundle / CASE_DIRECTORY)
    regions = {region.name: region for region in manifest.regions}
    region_indices = {name: ObservationSpec(case.grid, region.substations).index for name, region in regions.items()}
    sent = {
        action
        for name in regions
        for path in find_recordings(directory, get_agent_role(name))
        for entry in read_recording(path)
        for action in entry.decided
    }
    scenarios, simulation, counts = load_scenarios(case, None), Simulation(case, Twin(case.grid)), Counter()
    for path in find_recordings(directory, "simulator"):
        for episode, entries in groupby(read_recording(path), lambda entry: entry.given[0].episode):
            simulation.reset(scenarios[int(episode.rpartition("-")[2]) % len(scenarios)])
            for entry in entries:
                while simulation.step_index < entry.given[0].step:  # with every agent down, nothing is recorded
                    simulation.step(())
                expected = simulation.observe()
                for observation in entry.given:
                    values = np.frombuffer(observation.values, "<f4")
                    counts["wrong states"] += np.abs(values - expected[region_indices[observation.region]]).max() > 0.05
                for action in entry.decided:
                    counts["actions at a wrong step"] += action.step_key != entry.given[0].step_key
                    counts["actions that their agent was killed before recording"] += action not in sent
                    counts["decisions by the local rule"] += action.mode == "local"
                switchings = [regions[item.region].switching(item.action) for item in entry.decided if item.action]
                counts.update({"steps audited": 1, "switchings": len(switchings)})
                counts["missed deadlines"] += len(regions) - len(entry.decided)
                simulation.step(switchings)
    return counts


@click.command(help=__doc__)
@click.argument("bundle", type=click.Path(path_type=Path))
@click.option("--steps", default=100_000)
@click.option("--faults", default=110, help="Each hits one process or two.")
@click.option("--seed", default=0)
def main(bundle: Path, steps: int, faults: int, seed: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        with ExitStack() as stack:
            growth = inject_faults(Deployment(stack, bundle, Path(directory)), steps, faults, random.Random(seed))
        counts = audit_recordings(bundle, Path(directory))
    for label, count in counts.items():
        print(f"{label}: {count:,}")
    unrecorded = counts["actions that their agent was killed before recording"]
    if counts["wrong states"] or counts["actions at a wrong step"] or unrecorded > faults or not counts["switchings"]:
        raise SystemExit("FAILED: the audit")
    if growth > MAX_GROWTH_MB:
        raise SystemExit("FAILED: memory grew")


if __name__ == "__main__":
    main()
