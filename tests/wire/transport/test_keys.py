import json

import pytest

from tieline_wire.common.address import Address
from tieline_wire.common.errors import UserError
from tieline_wire.transport.keys import generate_keys, read_key, require_key, write_keys


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("127.0.0.1:5750", "127.0.0.1:5750"),
        (" TCP://LocalHost:1 ", "127.0.0.1:1"),
        ("http://[::1]:9750/", "[::1]:9750"),
        ("*:5750", "0.0.0.0:5750"),
    ],
)
def test_address_spellings_are_normalised(text, expected):
    assert str(Address.parse(text)) == expected


@pytest.mark.parametrize("text", ["", "5750", "host", "host:65536", "ipc:///tmp/x", "127.0.0.1:0;host:1", "::1:5750"])
def test_invalid_address_is_refused(text):
    with pytest.raises(ValueError, match="HOST:PORT"):
        Address.parse(text)


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "[::]", "192.0.2.1", "eth0", "127.0.0.1.example", "127.1", "0"])
def test_only_loopback_is_allowed_without_a_key(host):
    with pytest.raises(UserError, match="needs --key"):
        require_key(None, "--listen", Address.parse(f"{host}:1"))
    require_key(generate_keys([])["simulator"], "--listen", Address.parse(f"{host}:1"))
    for loopback in ("localhost", "127.9.9.9", "[::1]"):
        require_key(None, "--listen", Address.parse(f"{loopback}:1"))


@pytest.fixture
def directory(tmp_path):
    write_keys(generate_keys(["r0", "r1"]), tmp_path)
    return tmp_path


def test_each_role_knows_its_peers_public_keys(directory):
    agent, simulator = (read_key(directory / f"{role}.json", role, ["r0", "r1"]) for role in ("agent-r1", "simulator"))
    assert agent.peers.keys() == {"simulator", "coordinator"}
    assert (agent.peers["simulator"].encode(), simulator.peers["agent-r1"].encode()) == (simulator.public, agent.public)


def test_a_key_of_another_role_or_bundle_is_refused(directory):
    with pytest.raises(UserError, match="key of agent-r0, not of agent-r1"):
        read_key(directory / "agent-r0.json", "agent-r1", ["r0", "r1"])
    with pytest.raises(UserError, match="no public key for agent-r2"):
        read_key(directory / "simulator.json", "simulator", ["r2"])


def test_world_readable_key_is_refused(directory):
    (directory / "simulator.json").chmod(0o644)
    with pytest.raises(UserError, match="chmod 600"):
        read_key(directory / "simulator.json", "simulator", [])


@pytest.mark.parametrize("secret", ["short", "#" * 40, '"' * 40])
def test_a_damaged_key_is_refused(directory, secret):
    path = directory / "simulator.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"secret": secret}))
    with pytest.raises(UserError, match="not a valid key file"):
        read_key(path, "simulator", [])
