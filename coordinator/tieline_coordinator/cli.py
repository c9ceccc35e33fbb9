"""The `coordinator` command."""

from pathlib import Path
from typing import Any

import click

from tieline_wire.common import address, options
from tieline_wire.common.cli import Group


@click.group(cls=Group)
def main() -> None:
    """The daemon that decides which regions may act."""


@main.command()
@options.bundle
@options.build_address_option("listen", address.COORDINATOR, "Where the agents connect.")
@options.key
@options.build_address_option("http", address.get_coordinator_http(), "Where to serve metrics.")
@options.record
@options.shield
@options.supervised
def run(**settings: Any) -> None:
    """Run the coordinator until it is stopped. SIGHUP reloads BUNDLE, for a swap."""
    from tieline_coordinator.daemon import run_coordinator

    run_coordinator(**settings)


@main.command()
@options.bundle
@options.recording
def replay(bundle: Path, recording: Path) -> None:
    """Check that the reports in RECORDING, a file or a directory, give the same activations again."""
    from tieline_coordinator.replay import replay_coordinator

    replay_coordinator(bundle, recording)
