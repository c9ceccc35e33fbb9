"""The whole system on one machine: this process is the simulator, and starts the other daemons."""

import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

from tieline_sim.common.error_formatting import format_names
from tieline_sim.live.processes import ChildProcess, build_command_line
from tieline_sim.live.server import PlaybackOptions, SimulatorServer
from tieline_wire.bundle.manifest import Manifest, read_manifest
from tieline_wire.common.address import Address, get_agent_http, get_coordinator_http
from tieline_wire.service.lifecycle import Service
from tieline_wire.service.scheduling import use_batch_scheduling
from tieline_wire.transport.keys import generate_keys, get_agent_role, get_key_path, write_keys

_ANY_PORT = Address("127.0.0.1", 0)
_JOIN_TIMEOUT_SECONDS = 30.0


def run_local_deployment(playback: PlaybackOptions, http: Address, shield: bool) -> dict[str, Any]:
    manifest = read_manifest(playback.bundle)
    for model in (manifest.coordinator, *(region.model for region in manifest.regions)):
        model.read(playback.bundle)
    is_sighup_ignored = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN  # under nohup
    with use_batch_scheduling(), Service("simulator", http, quiet=True) as service:
        # Here SIGHUP means that the terminal has closed, not a reload.
        signal.signal(signal.SIGHUP, signal.SIG_IGN if is_sighup_ignored else service.request_stop)
        keys = generate_keys(manifest.region_names)
        simulator = SimulatorServer(service, playback, manifest, _ANY_PORT, keys.pop("simulator"))
        baseline = simulator.run_do_nothing_baseline()
        service.notify_ready()
        with tempfile.TemporaryDirectory(prefix="tieline-keys-") as directory:
            write_keys(keys, Path(directory))
            children = _start_daemons(service, playback, manifest, simulator.address, http, Path(directory), shield)
        for child in children:
            _print_status(f"{child.role}: process {child.process.pid}, metrics at http://{child.http}/metrics")
        _print_status(f"Live page: http://{service.web.address}/")
        if simulator.trained_on:
            names = format_names(simulator.trained_on)
            _print_status(f"Note: the bundle was trained on scenario {names}, so this is no test of it.")
        simulator.exchange.wait_for_peers(_JOIN_TIMEOUT_SECONDS)
        return simulator.play_scenarios() | {"shield": shield, "do_nothing": baseline}
    raise SystemExit(128 + (service.stop_signal or 0))


def _start_daemons(
    service: Service,
    playback: PlaybackOptions,
    manifest: Manifest,
    simulator: Address,
    http: Address,
    keys_directory: Path,
    shield: bool,
) -> list[ChildProcess]:
    def start_daemon(role: str, program: str, **options: object) -> ChildProcess:
        bundle = playback.bundle.absolute()
        child = ChildProcess(
            role,
            build_command_line(
                program, "run", bundle, key=get_key_path(keys_directory, role), record=playback.record, **options
            ),
        )
        service.on_exit(child.kill)
        return child

    coordinator = start_daemon(
        "coordinator", "coordinator", listen=_ANY_PORT, http=get_coordinator_http(http), shield=shield
    )
    coordinator.wait_until_ready()
    peers = {"simulator": simulator, "coordinator": coordinator.listen}
    agents = [
        start_daemon(get_agent_role(name), "agent", region=name, http=get_agent_http(index, http), **peers)
        for index, name in enumerate(manifest.region_names)
    ]
    return [coordinator, *(agent.wait_until_ready() for agent in agents)]


def _print_status(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
