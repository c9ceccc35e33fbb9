"""Daemons run as child processes, which exit whenever their parent does."""

import json
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, Self

from tieline_wire.common.address import Address
from tieline_wire.common.errors import UserError

_PACKAGES = {"agent": "tieline_agents", "coordinator": "tieline_coordinator", "sim": "tieline_sim"}


def build_command_line(program: str, *arguments: object, **options: object) -> list[str]:
    """The command that runs `program` with the current interpreter. Options that are None or False are omitted."""
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
        if value is not None and value is not False
    ]
    return [sys.executable, "-P", "-m", _PACKAGES[program], *map(str, arguments), *flags]


class ChildProcess:
    """A daemon that stops at EOF on standard input, which the kernel delivers even if the parent is killed."""

    def __init__(self, role: str, command: Sequence[str], **popen_options: Any) -> None:
        self.role = role
        # A separate process group, so that Ctrl-C reaches only the parent.
        self.process = subprocess.Popen(
            [*command, "--supervised"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0, **popen_options
        )

    def wait_until_ready(self) -> Self:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            if self.process.wait() == 1:
                raise SystemExit(1)  # the child has printed the error
            raise UserError(f"{self.role} exited before it was ready, with status {self.process.returncode}")
        addresses = json.loads(line)
        self.http = Address.parse(addresses["http"])
        self.listen = addresses["listen"] and Address.parse(addresses["listen"])
        return self

    def kill(self) -> None:
        """Send SIGKILL. Nothing is lost: a daemon is stateless, and its recording is unbuffered."""
        with self.process:
            self.process.kill()
