"""Decision latency, steps a second, and an agent's resource use. Needs an otherwise idle machine.

python -m benchmarks.live_speed BUS14_BUNDLE [OTHER_BUNDLE[=SCENARIOS] ...]
"""

import json
import time
import warnings
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import click

from benchmarks.live_baseline import measure_baseline_ms
from tests.support.harness import ANY_PORT, get_metric, get_samples, run_program, start_daemon, wait_until
from tieline_sim.cases.store import read_case
from tieline_wire.bundle.manifest import CASE_DIRECTORY, read_manifest

IDLE_SECONDS = 10


def measure_step_rate(bundle: Path, scenarios: str | None, steps: int) -> float:
    completed = run_program("sim", "up", bundle, "--json", scenarios=scenarios, limit=2, max_steps=steps)
    assert completed.returncode == 0, completed.stderr
    result, manifest = json.loads(completed.stdout), read_manifest(bundle)
    assert not any([*result["missed_deadlines"].values(), *result["local_decisions"].values()])
    rate, latency = result["steps"] / result["seconds"], result["latency_ms"]
    print(
        f"{manifest.case}, {len(manifest.regions)} agents: {result['steps']:,} steps, {rate:.0f} steps/s; latency "
        f"p50 {latency['p50']:.2f} ms, p99 {latency['p99']:.2f} ms, max {latency['max']:.2f} ms"
    )
    return rate


def measure_grid2op_rate(bundle: Path) -> float:
    """Steps per second of no-op actions on the pandapower backend, excluding forecasts and the reset."""
    import grid2op

    with warnings.catch_warnings(action="ignore"):
        environment = grid2op.make(read_case(bundle / CASE_DIRECTORY).grid2op_name, test=True)
        environment.deactivate_forecast()
        environment.reset(options={"time serie id": 0})
        no_op = environment.action_space()
        environment.step(no_op)
        started = time.perf_counter()
        for _ in range(300):
            assert not environment.step(no_op)[2]
        return 300 / (time.perf_counter() - started)


def read_cpu_seconds(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def measure_footprint(bundle: Path) -> None:
    """Print the memory, idle CPU use and reconnection times of the agent with the largest model."""
    manifest = read_manifest(bundle)
    region = max(manifest.regions, key=lambda item: (bundle / item.model.file).stat().st_size).name
    with ExitStack() as stack:
        simulator = start_daemon(stack, "sim", "serve", bundle, listen=ANY_PORT, wait=3600)
        coordinator = start_daemon(stack, "coordinator", "run", bundle, listen=ANY_PORT)
        peers = {"simulator": simulator.listen, "coordinator": coordinator.listen}
        ready, joined, rejoined, agent = [], [], [], None
        for _ in range(5):
            if agent:
                agent.kill()
            started = time.perf_counter()
            agent = start_daemon(stack, "agent", "run", bundle, region=region, **peers)
            ready.append(time.perf_counter() - started)
            wait_until(lambda agent=agent: get_metric(agent, "peer_up") == 2)
            joined.append(time.perf_counter() - started - ready[-1])

            coordinator.kill()
            coordinator = start_daemon(stack, "coordinator", "run", bundle, listen=coordinator.listen)
            started = time.perf_counter()
            wait_until(lambda coordinator=coordinator: get_metric(coordinator, "peer_up", peer=region))
            rejoined.append(time.perf_counter() - started)

        def measure_idle_fraction() -> float:
            before = read_cpu_seconds(agent.process.pid)
            time.sleep(IDLE_SECONDS)
            return (read_cpu_seconds(agent.process.pid) - before) / IDLE_SECONDS

        connected = measure_idle_fraction()
        simulator.kill()
        coordinator.kill()
        disconnected = measure_idle_fraction()
        (memory,) = get_samples(agent, "process_resident_memory_bytes")
    print(
        f"{manifest.case}, agent {region}: {memory.value / 1e6:.0f} MB; ready in {max(ready):.2f} s at worst; "
        f"idle {connected:.2%} of a core, {disconnected:.2%} with its peers gone\n"
        f"  from ready to rejoined, at worst: an agent {max(joined):.2f} s, the coordinator {max(rejoined):.2f} s"
    )


@click.command(help=__doc__)
@click.argument("pairs", nargs=-1, required=True)
@click.option("--steps", default=2000, help="For each of the first two scenarios.")
@click.option("--runs", default=3)
def main(pairs: tuple[str, ...], steps: int, runs: int) -> None:
    bundles = {Path(bundle): scenarios or None for bundle, _, scenarios in (pair.partition("=") for pair in pairs)}
    rates = [median(measure_step_rate(*pair, steps) for _ in range(runs)) for pair in bundles.items()]
    reference = measure_grid2op_rate(next(iter(bundles)))
    print(f"Grid2Op with pandapower: {reference:.0f} steps/s; sim up is {rates[0] / reference:.1f} times as fast")
    for bundle in bundles:
        agents = len(read_manifest(bundle).regions)
        print("bare ZeroMQ, {} agents: p50 {:.2f} ms, p99 {:.2f} ms".format(agents, *measure_baseline_ms(agents)))
        measure_footprint(bundle)


if __name__ == "__main__":
    main()
