"""Runs a service from its unit file, with its environment, credential and seccomp filter, but without systemd."""

import ctypes
import errno
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path
from string import Template

from tests.support.harness import TIMEOUT_SECONDS, get_samples, wait_until

UNIT_DIRECTORY = Path(__file__).parents[2] / "systemd"
PR_SET_MDWE = 65
SCMP_ACT_ALLOW, SCMP_ACT_ERRNO = 0x7FFF0000, 0x00050000


def parse_assignments(text):
    return re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE)


def read_unit(unit_name, hosts):
    """The values of each directive, with the instance name filled in and `hosts` in place of /etc/tieline."""
    prefix, at_sign, instance = unit_name.removesuffix(".service").partition("@")
    text = (UNIT_DIRECTORY / f"{prefix}{at_sign}.service").read_text()
    directives = defaultdict(list)
    for key, value in parse_assignments(text.replace("%i", instance).replace("/etc/tieline", str(hosts))):
        directives[key].append(value)
    return directives


@cache
def expand_system_calls(name):
    """The system calls in a group such as @resources, as the installed systemd defines it."""
    if not name.startswith("@"):
        return {name}
    lines = subprocess.check_output(["systemd-analyze", "syscall-filter", name], text=True).splitlines()[1:]
    return set().union(*(expand_system_calls(line.strip()) for line in lines if line.strip()[:1] not in "#"))


def build_seccomp_loader(directives):
    """Return a function that applies the SystemCallFilter= lines, an allow list, to the calling process."""
    allowed_calls = set()
    for line in directives["SystemCallFilter"]:
        calls = set().union(*map(expand_system_calls, line.removeprefix("~").split()))
        allowed_calls = allowed_calls - calls if line.startswith("~") else allowed_calls | calls
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(
        library.seccomp_init(SCMP_ACT_ERRNO | getattr(errno, *directives["SystemCallErrorNumber"]))
    )
    for name in allowed_calls:
        if (number := library.seccomp_syscall_resolve_name(name.encode())) >= 0:  # negative: another architecture's
            assert library.seccomp_rule_add(context, SCMP_ACT_ALLOW, number, 0) == 0

    def load_filter():
        assert library.seccomp_load(context) == 0

    return load_filter


class EmulatedUnit:
    """The service of `role`, with the directory `hosts` in place of /etc/tieline."""

    def __init__(self, stack, role, hosts, http, **overrides):
        self.role, self.http, self.directory, self._stack = role, http, hosts / role, stack
        self._hosts = hosts
        self.directives = read_unit(f"tieline-{role.replace('-', '@', 1)}.service", hosts)
        self._load_seccomp_filter = build_seccomp_loader(self.directives)

        credentials = hosts.parent / f"credentials-{role}"
        credentials.mkdir()
        for credential in self.directives["LoadCredential"]:
            credential_name, source = credential.split(":")
            shutil.copy(source, credentials / credential_name)

        self.notify_socket = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self.notify_socket.bind("")
        self.log = hosts.parent / f"{role}.log"
        settings = dict(parse_assignments(Path(*self.directives["EnvironmentFile"]).read_text()))
        systemd_variables = {
            "CREDENTIALS_DIRECTORY": str(credentials),
            "JOURNAL_STREAM": "1:1",
            "NOTIFY_SOCKET": "@" + self.notify_socket.getsockname()[1:].decode(),
            "PATH": str(Path(sys.executable).parent),
        }
        self.environment = os.environ | settings | overrides | systemd_variables | {"TIELINE_HTTP": http}

    def apply_restrictions(self):
        if self.directives["MemoryDenyWriteExecute"]:
            ctypes.CDLL(None).prctl(PR_SET_MDWE, 1, 0, 0, 0)
        self._load_seccomp_filter()

    def start(self):
        for unit_name in self.directives["Wants"]:
            dependency = read_unit(unit_name, self._hosts)
            for command in self._expand_commands(dependency["ExecStart"]):
                subprocess.run(command, check=True, preexec_fn=build_seccomp_loader(dependency))
        (command,) = self._expand_commands(self.directives["ExecStart"])
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, env=self.environment, stderr=log, preexec_fn=self.apply_restrictions
            )
        self._stack.enter_context(self.process)
        self._stack.callback(self.process.kill)
        self.wait_for_notification(b"READY=1")

    def wait_for_notification(self, notification):
        def has_notified():
            assert self.process.poll() is None, self.log.read_text()
            try:
                return notification in iter(lambda: self.notify_socket.recv(64, socket.MSG_DONTWAIT), None)
            except BlockingIOError:
                return False

        wait_until(has_notified, 10 * TIMEOUT_SECONDS)

    def reload(self):
        for command in self._expand_commands(self.directives["ExecReload"], MAINPID=self.process.pid):
            subprocess.run(command, check=True)

    def get_bundles(self, state):
        return [sample.labels["bundle"] for sample in get_samples(self, "tieline_bundle_info", state=state)]

    def _expand_commands(self, lines, **variables):
        return [
            [Template(word).substitute(self.environment, **variables) for word in shlex.split(line.lstrip("-+"))]
            for line in lines
        ]
