"""The `sim` commands that run and deploy a bundle."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tieline_wire.common import address, options
from tieline_wire.common.address import Address
from tieline_wire.common.options import PATH, build_setting_option


def _parse_seconds(text: str, minimum: float = 0.001, maximum: float = 3600) -> float:
    if not minimum <= (seconds := float(text)) <= maximum:  # NaN fails too
        raise ValueError(f"{text} is not from {minimum:g} to {maximum:g} seconds")
    return seconds


_COUNT = click.IntRange(min=1)
_PLAYBACK_OPTIONS = [
    options.bundle,
    build_setting_option(
        "case", metavar="CASE", help="The grid to simulate, which must be the bundle's.  [default: its own copy]"
    ),
    build_setting_option(
        "scenarios", type=PATH, metavar="DIR", help="A scenario, or a directory of them.  [default: the case's own]"
    ),
    build_setting_option("limit", type=_COUNT, metavar="N", help="Play the first N scenarios by name."),
    build_setting_option("max-steps", type=_COUNT, metavar="N", help="Cut each scenario to N steps."),
    build_setting_option("opponent", is_flag=True, help="Attack and maintain lines at random."),
    build_setting_option("seed", type=click.IntRange(min=0), metavar="N", default=0, help="The opponent's seed."),
    build_setting_option(
        "interval", type=_parse_seconds, metavar="SECONDS", help="Pace the steps by the clock.  [default: lock step]"
    ),
    build_setting_option(
        "deadline",
        type=_parse_seconds,
        metavar="SECONDS",
        help="How long a step waits for actions.  [default: 2, or the interval if that is shorter]",
    ),
    options.record,
    click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object."),
]


def _add_playback_options(command: Callable) -> Callable:
    for option in reversed(_PLAYBACK_OPTIONS):
        command = option(command)
    return command


@click.command()
@_add_playback_options
@options.build_address_option("listen", address.SIMULATOR, "Where the agents connect.")
@options.key
@options.build_address_option("http", address.HTTP, "Where to serve the live page and metrics.")
@build_setting_option(
    "wait",
    type=lambda text: _parse_seconds(text, 0, math.inf),
    metavar="SECONDS",
    default="60",
    help="How long to wait for every agent and the coordinator, before starting without them.",
)
@build_setting_option("loop", is_flag=True, help="Play the scenarios over and over, until stopped.")
@options.supervised
def serve(
    listen: Address,
    key: Path | None,
    http: Address,
    wait: float,
    loop: bool,
    supervised: bool,
    as_json: bool,
    **playback: Any,
) -> None:
    """Simulate the grid for agents that run elsewhere. SIGHUP reloads BUNDLE, for a swap."""
    from tieline_sim.live import server

    if result := server.run_server(server.PlaybackOptions(**playback), listen, key, http, wait, loop, supervised):
        _print_result(result, as_json)


@click.command()
@_add_playback_options
@options.build_address_option(
    "http", Address("127.0.0.1", 0), "Where to serve the live page; the daemons' metrics take the ports after it."
)
@options.shield
def up(http: Address, shield: bool, as_json: bool, **playback: Any) -> None:
    """Start the simulator, the coordinator and every agent on this machine, and play scenarios."""
    from tieline_sim.live.launcher import run_local_deployment
    from tieline_sim.live.server import PlaybackOptions

    _print_result(run_local_deployment(PlaybackOptions(**playback), http, shield), as_json)


def _print_result(result: dict[str, Any], as_json: bool) -> None:
    from tieline_sim.simulation.metrics import format_metrics_table

    if as_json:
        click.echo(json.dumps(result))
        return
    label = "agents + shield" if result.get("shield") else "agents"
    click.echo(
        format_metrics_table({label: result} | ({"do nothing": result["do_nothing"]} if "do_nothing" in result else {}))
    )
    speed = f"{result['steps']:,} steps in {result['seconds']:.1f} s"
    if latency := result["latency_ms"]:
        speed += f"; a decision took {latency['p50']:.2f} ms (median), {latency['p99']:.2f} ms (p99)"
    click.echo(speed)
    for key, title in (("missed_deadlines", "Missed deadlines"), ("local_decisions", "Steps without the coordinator")):
        if counts := [f"{region} {count:,}" for region, count in result[key].items() if count]:
            click.echo(f"{title}: {', '.join(counts)}")


@click.command()
@options.bundle
@click.argument("recordings", type=click.Path(exists=True, file_okay=False, path_type=Path))
def replay(bundle: Path, recordings: Path) -> None:
    """Check that every daemon recorded in the directory RECORDINGS decides the same again."""
    from tieline_sim.live.replay import replay_directory

    replay_directory(bundle, recordings)


@click.command()
@options.bundle
@click.option("--out", type=PATH, metavar="DIR", required=True, help="The directory to make.")
def keys(bundle: Path, out: Path) -> None:
    """Make a key file for the simulator, the coordinator and each agent."""
    from tieline_wire.bundle.manifest import read_manifest
    from tieline_wire.common.files import create_directory_atomically
    from tieline_wire.transport.keys import generate_keys, write_keys

    regions = read_manifest(bundle).region_names
    with create_directory_atomically(out) as temporary_directory:
        write_keys(generate_keys(regions), temporary_directory)
    click.echo(f"Wrote {len(regions) + 2} key files to {out}. Give each host its own file alone.")


@click.command()
@options.bundle
@click.option("--out", type=PATH, metavar="DIR", required=True, help="The directory to make.")
@options.build_address_option("simulator", address.SIMULATOR, "Where the agents reach the simulator.")
@options.build_address_option("coordinator", address.COORDINATOR, "Where the agents reach the coordinator.")
@click.option("--keys", "keys_directory", type=PATH, metavar="DIR", help="Keys from `sim keys`.  [default: new ones]")
@options.shield
def deploy(
    bundle: Path, out: Path, simulator: Address, coordinator: Address, keys_directory: Path | None, shield: bool
) -> None:
    """Write a directory for each host: its part of the bundle, its key and its settings."""
    from tieline_sim.live.deploy import write_deployment

    for role in write_deployment(bundle, out, simulator, coordinator, keys_directory, shield):
        click.echo(f"{out / role} belongs in /etc/tieline/{role} on its host")


COMMANDS: list[click.Command] = [serve, up, replay, keys, deploy]
