"""Run each host's directory in a network namespace of its own, over CURVE, and compare the result with `sim up`.

python -m benchmarks.live_namespaces BUNDLE      (as root, with iproute2)

Then disconnect one agent's link for some seconds. The bridge has its own namespace too, so this
machine's network is not modified.
"""

import json
import os
import re
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import click

from tests.support.harness import run_program
from tieline_sim.live.deploy import write_deployment
from tieline_sim.live.processes import build_command_line
from tieline_wire.common.address import Address

PREFIX = f"tieline-{os.getpid()}"
SWITCH = f"{PREFIX}-switch"
PARTITION_SECONDS = 8


def get_host_ip(index: int) -> str:
    return f"10.77.0.{index + 1}"


def run_ip(namespace: str, command: str) -> None:
    subprocess.run(["ip", "-n", namespace, *command.split()], check=True)


def build_network(stack: ExitStack, roles: list[str]) -> None:
    for namespace in (SWITCH, *(f"{PREFIX}-{role}" for role in roles)):
        subprocess.run(["ip", "netns", "add", namespace], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "delete", namespace])
        run_ip(namespace, "link set lo up")
    run_ip(SWITCH, "link add name lan up type bridge")
    for index, role in enumerate(roles):
        run_ip(SWITCH, f"link add port{index} master lan up type veth peer name eth0 netns {PREFIX}-{role}")
        run_ip(f"{PREFIX}-{role}", f"address add {get_host_ip(index)}/24 dev eth0")
        run_ip(f"{PREFIX}-{role}", "link set eth0 up")


def start_host(
    stack: ExitStack, directory: Path, program: str, subcommand: str, *flags: str, **options: object
) -> subprocess.Popen:
    settings = dict(re.findall(r"^(\w+)=(.*)$", (directory / "settings.env").read_text(), re.MULTILINE))
    settings.pop("TIELINE_INTERVAL", None)
    command = build_command_line(
        program, subcommand, directory / "bundle", *flags, key=directory / "key.json", **options
    )
    process = subprocess.Popen(
        ["ip", "netns", "exec", f"{PREFIX}-{directory.name}", *command],
        env=os.environ | settings,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if program == "sim" else None,
    )
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def wait_for_log_line(process: subprocess.Popen, text: str) -> None:
    if not any(text in line for line in process.stderr):
        raise SystemExit(f"FAILED: the simulator never logged {text!r}")


@click.command(help=__doc__)
@click.argument("bundle", type=click.Path(path_type=Path))
@click.option("--steps", default=2000, help="For each scenario.")
def main(bundle: Path, steps: int) -> None:
    local_result = json.loads(run_program("sim", "up", bundle, "--json", max_steps=steps).stdout)
    with ExitStack() as stack:
        hosts = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "hosts"
        roles = write_deployment(bundle, hosts, Address(get_host_ip(0), 5750), Address(get_host_ip(1), 5751), None)
        build_network(stack, roles)
        start_host(stack, hosts / "coordinator", "coordinator", "run")
        for role in roles[2:]:
            start_host(stack, hosts / role, "agent", "run", region=role.removeprefix("agent-"))
        distributed_result = json.loads(
            start_host(stack, hosts / "simulator", "sim", "serve", "--json", max_steps=steps).communicate()[0]
        )
        if distributed_result["episodes"] != local_result["episodes"]:
            raise SystemExit(f"FAILED: {distributed_result['episodes']} differs from {local_result['episodes']}")
        interventions = sum(episode["interventions"] for episode in distributed_result["episodes"])
        step_count = distributed_result["steps"]
        print(f"{len(roles)} namespaces, {step_count:,} steps, {interventions} interventions: equal to sim up")

        paced_options = {"limit": 1, "max_steps": 20 * (PARTITION_SECONDS + 10), "interval": 0.05, "deadline": 0.5}
        simulator = start_host(stack, hosts / "simulator", "sim", "serve", "--json", **paced_options)
        wait_for_log_line(simulator, "ready")
        time.sleep(3)
        run_ip(SWITCH, "link set port2 nomaster")  # drops packets without notifying either end
        time.sleep(PARTITION_SECONDS)
        wait_for_log_line(simulator, "missed a deadline")
        run_ip(SWITCH, "link set port2 master lan")
        restored_at = time.monotonic()
        wait_for_log_line(simulator, "has joined")
        delay = time.monotonic() - restored_at
        print(f"{roles[2]}, cut off for {PARTITION_SECONDS} s, rejoined {delay:.2f} s after the repair")
        print("missed deadlines:", json.loads(simulator.stdout.read())["missed_deadlines"])


if __name__ == "__main__":
    main()
