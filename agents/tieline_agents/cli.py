"""The `agent` command."""

from pathlib import Path
from typing import Any

import click

from tieline_wire.common import address, options
from tieline_wire.common.cli import Group

_region = click.option("--region", required=True, metavar="NAME", help="The region that this agent operates.")


@click.group(cls=Group)
def main() -> None:
    """The daemon that operates one region of the grid."""


@main.command()
@options.bundle
@_region
@options.build_address_option("simulator", address.SIMULATOR, "Where the simulator listens.")
@options.build_address_option("coordinator", address.COORDINATOR, "Where the coordinator listens.")
@options.key
@options.build_address_option(
    "http", None, f"Where to serve metrics.  [default: {address.get_agent_http(0)} + the region's index]"
)
@options.record
@options.supervised
def run(**settings: Any) -> None:
    """Run a region's agent until it is stopped. SIGHUP reloads BUNDLE, for a swap."""
    from tieline_agents.daemon import run_agent

    run_agent(**settings)


@main.command()
@options.bundle
@options.recording
@_region
def replay(bundle: Path, recording: Path, region: str) -> None:
    """Check that the messages in RECORDING, a file or a directory, give the same actions again."""
    from tieline_agents.actor import Actor
    from tieline_wire.bundle.manifest import read_manifest
    from tieline_wire.service.recording import replay_recordings
    from tieline_wire.transport.keys import get_agent_role

    manifest = read_manifest(bundle)
    replay_recordings(recording, get_agent_role(region), manifest.identity, Actor(bundle, manifest, region).replay)
