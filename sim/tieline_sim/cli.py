"""The `sim` command."""

import click

from tieline_sim.commands import COMMANDS as CASE_COMMANDS
from tieline_sim.live.commands import COMMANDS as LIVE_COMMANDS
from tieline_wire.common.cli import Group


@click.group(cls=Group, commands=[*CASE_COMMANDS, *LIVE_COMMANDS])
def main() -> None:
    """Check a grid, make scenarios for it, and simulate it live."""
