"""Writes one directory per host, containing only the files of that host's role."""

import shutil
from pathlib import Path

from tieline_sim.cases.bundle_case import load_bundle_case
from tieline_wire.bundle.manifest import CASE_DIRECTORY, MANIFEST_FILE, ModelFile, read_manifest
from tieline_wire.common.address import HTTP, Address, get_agent_http, get_coordinator_http
from tieline_wire.common.errors import UserError
from tieline_wire.common.files import create_directory_atomically, write_atomically
from tieline_wire.transport.keys import generate_keys, get_agent_role, get_key_path, read_key, write_key

_SIMULATOR_SETTINGS = """\
# Seconds from one step to the next. Without it, the simulator plays as fast as the agents answer.
TIELINE_INTERVAL=1
# Without this, the case's own scenarios are played. The service cannot read /home.
#TIELINE_SCENARIOS=/srv/tieline/scenarios
"""


def write_deployment(
    bundle: Path,
    output_directory: Path,
    simulator: Address,
    coordinator: Address,
    keys_directory: Path | None,
    shield: bool = False,
) -> list[str]:
    """Write a directory for each role into `output_directory`, and return the roles."""
    manifest = read_manifest(bundle)
    load_bundle_case(bundle, manifest, None)
    for option, address in (("--simulator", simulator), ("--coordinator", coordinator)):
        if not address.port or (address.ip and address.ip.is_unspecified):
            raise UserError(f"{option} {address}: give the host and port that the agents are to connect to")
    if simulator == coordinator:
        raise UserError(f"--simulator and --coordinator are both {simulator}: each needs its own port")

    hosts: dict[str, tuple[list[ModelFile], str]] = {
        "simulator": ([], _format_settings(HTTP, listen=_get_listen_address(simulator)) + _SIMULATOR_SETTINGS),
        "coordinator": (
            [manifest.coordinator],
            _format_settings(get_coordinator_http(), listen=_get_listen_address(coordinator)),
        ),
    }
    if shield:
        if manifest.value is None or manifest.message_size:
            raise UserError(f"--shield needs a bundle with a value model and without messages, and {bundle} is not one")
        hosts["coordinator"] = ([manifest.coordinator, manifest.value], hosts["coordinator"][1] + "TIELINE_SHIELD=1\n")
    for index, region in enumerate(manifest.regions):
        settings = _format_settings(get_agent_http(index), simulator=simulator, coordinator=coordinator)
        hosts[get_agent_role(region.name)] = ([region.model], settings)
    if keys_directory:
        keys = {role: read_key(get_key_path(keys_directory, role), role, manifest.region_names) for role in hosts}
    else:
        keys = generate_keys(manifest.region_names)

    with create_directory_atomically(output_directory) as temporary_directory:
        for role, (models, settings) in hosts.items():
            bundle_directory = temporary_directory / role / "bundle"
            write_atomically(bundle_directory / MANIFEST_FILE, (bundle / MANIFEST_FILE).read_bytes())
            for model in models:
                write_atomically(bundle_directory / model.file, model.read(bundle))
            if role == "simulator" or (shield and role == "coordinator"):
                shutil.copytree(bundle / CASE_DIRECTORY, bundle_directory / CASE_DIRECTORY)
            write_key(keys[role], temporary_directory / role / "key.json")
            write_atomically(temporary_directory / role / "settings.env", settings)
    return list(hosts)


def _get_listen_address(address: Address) -> Address:
    """A host's name often resolves to loopback on that host, so for a name bind every interface."""
    return address if address.ip else Address("0.0.0.0", address.port)


def _format_settings(http: Address, **addresses: Address) -> str:
    lines = [f"TIELINE_{name.upper()}={address}" for name, address in addresses.items()]
    return "\n".join([*lines, "# Metrics, with no password and no encryption.", f"TIELINE_HTTP={http}", ""])
