"""Replaying a directory of recordings, each by the program that made it."""

import subprocess
from pathlib import Path

from tieline_sim.live.processes import build_command_line
from tieline_wire.bundle.manifest import read_manifest
from tieline_wire.common.errors import UserError
from tieline_wire.service.recording import find_recordings
from tieline_wire.transport.keys import get_agent_role


def replay_directory(bundle: Path, directory: Path) -> None:
    paths = bundle.absolute(), directory.absolute()
    commands = {"coordinator": build_command_line("coordinator", "replay", *paths)}
    for name in read_manifest(bundle).region_names:
        commands[get_agent_role(name)] = build_command_line("agent", "replay", *paths, region=name)
    recorded = [command for role, command in commands.items() if find_recordings(directory, role)]
    if not recorded:
        raise UserError(f"{directory} holds no recording of this bundle's agents or coordinator (--record makes them)")
    if sum(subprocess.run(command).returncode != 0 for command in recorded):
        raise SystemExit(1)  # each child has printed its error
