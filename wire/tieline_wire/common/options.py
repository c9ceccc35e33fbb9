"""Command-line options that the daemons share. Each can also be set in the environment, as the systemd units do."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tieline_wire.common.address import Address

PATH = click.Path(path_type=Path)


def build_setting_option(name: str, **attributes: Any) -> Callable:
    """Build the option --NAME, which defaults to the environment variable TIELINE_NAME."""
    return click.option(f"--{name}", envvar=f"TIELINE_{name.upper().replace('-', '_')}", **attributes)


def build_address_option(name: str, default: Address | None, help_text: str) -> Callable:
    return build_setting_option(
        name, type=Address.parse, metavar="HOST:PORT", default=default and str(default), help=help_text
    )


bundle = click.argument("bundle", type=PATH)
recording = click.argument("recording", type=PATH)
key = build_setting_option(
    "key", type=PATH, metavar="FILE", help="This role's key file. Needed for any address but loopback."
)
record = build_setting_option(
    "record", type=PATH, metavar="DIR", help="Record each step's messages and decisions in this directory."
)
shield = build_setting_option("shield", is_flag=True, help="Try the agents' proposals on the twin, and grant the best.")
supervised = click.option(
    "--supervised",
    is_flag=True,
    help="For a parent process: print the addresses as JSON when ready, and stop when standard input closes.",
)
