"""A real agent whose resolver is a DNS server in this process. A mount namespace gives it its own resolv.conf."""

import os
import socket
import struct
import subprocess

import pytest

from tests.support.harness import (
    ANY_PORT,
    TIMEOUT_SECONDS,
    ScriptedServer,
    build_uncongested_observation,
    pack_values,
)
from tieline_sim.live.processes import ChildProcess, build_command_line
from tieline_wire.bundle.manifest import read_manifest
from tieline_wire.transport.keys import generate_keys, write_key

MOUNT_AND_RUN = 'for name in resolv.conf nsswitch.conf; do mount --bind "$0/$name" /etc/$name; done; exec "$@"'


@pytest.fixture
def dns_socket(stack, tmp_path):
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("port 53 and a mount namespace require root")
    host = "127.53.{}.{}".format(*divmod(os.getpid() % 65536, 256))
    server = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    server.bind((host, 53))
    server.settimeout(TIMEOUT_SECONDS)
    (tmp_path / "resolv.conf").write_text(f"nameserver {host}\noptions timeout:30 attempts:5\n")
    (tmp_path / "nsswitch.conf").write_text("hosts: dns\n")
    return server


def build_dns_reply(query, host):
    """RFC 1035: the header, the question, and an A record whose name points at the question's."""
    header = query[:2] + struct.pack("!5H", 0x8180, 1, 1, 0, 0)
    return header + query[12:] + struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(host)


def test_dns_timeout_for_the_coordinator_leaves_the_simulator_connected(stack, dns_socket, tmp_path, untrained_bundle):

    manifest = read_manifest(untrained_bundle)
    keys = generate_keys(manifest.region_names)
    write_key(keys["agent-r0"], tmp_path / "key.json")
    simulator, coordinator = (ScriptedServer(stack, keys[role].secret) for role in ("simulator", "coordinator"))
    addresses = {"simulator": simulator.address, "coordinator": coordinator.address.replace("127.0.0.1", "grid.test")}
    command = build_command_line(
        "agent", "run", untrained_bundle, region="r0", http=ANY_PORT, key=tmp_path / "key.json", **addresses
    )
    agent = ChildProcess("agent", ["unshare", "--mount", "sh", "-ec", MOUNT_AND_RUN, str(tmp_path), *command])
    stack.callback(agent.kill)
    query, client_address = dns_socket.recvfrom(512)
    assert b"\x04grid\x04test" in query

    # The query stays unanswered for six heartbeats, which includes a reconnection attempt.
    simulator.socket.rcvtimeo = 10_000
    values = pack_values(build_uncongested_observation(manifest.region("r0")))
    for step in range(6):
        simulator.receive_expected("hello")
        simulator.send(
            "observation", region="r0", bundle=manifest.identity, episode="e", step=step, deadline=60, values=values
        )
        action = simulator.receive_expected("action")
        assert (action["step"], action["mode"]) == (step, "local")

    dns_socket.sendto(build_dns_reply(query, "127.0.0.1"), client_address)
    assert coordinator.receive_expected("hello")["region"] == "r0"
