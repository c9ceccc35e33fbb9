"""Network addresses, and the default address of each daemon."""

import errno
import ipaddress
import os
import re
from typing import NamedTuple

from tieline_wire.common.errors import UserError

_ADDRESS_PATTERN = re.compile(r"(?:(?:tcp|http)://)?(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+|\*)):([0-9]{1,5})/?")
_HOST_ALIASES = {"localhost": "127.0.0.1", "*": "0.0.0.0"}


class Address(NamedTuple):
    host: str
    port: int  # 0 binds any free port

    @classmethod
    def parse(cls, text: str) -> "Address":
        match = _ADDRESS_PATTERN.fullmatch(text.strip().lower())
        if not match or int(match[3]) > 65535:
            raise ValueError(f"{text!r} is not an address: write HOST:PORT, such as {SIMULATOR}")
        host = match[1] or match[2]
        return cls(_HOST_ALIASES.get(host, host), int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if self.is_ipv6 else f"{self.host}:{self.port}"

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.host

    @property
    def ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        """The host as an IP address, or None for a host name."""
        try:
            return ipaddress.ip_address(self.host)
        except ValueError:
            return None

    @property
    def is_loopback(self) -> bool:
        """False for every host name, because its DNS record can change."""
        return self.ip is not None and self.ip.is_loopback

    def build_listen_error(self, option: str, error_number: int | None) -> UserError:
        if error_number == errno.EADDRINUSE:
            return UserError(f"{option} {self}: port {self.port} is in use; stop its process or choose another")
        if error_number == errno.EACCES:
            return UserError(f"{option} {self}: {os.strerror(error_number)}; choose a port above 1023")
        return UserError(f"{option} {self}: cannot bind; specify one of this machine's IP addresses")


SIMULATOR = Address("127.0.0.1", 5750)
COORDINATOR = Address("127.0.0.1", 5751)
HTTP = Address("127.0.0.1", 9750)


def get_coordinator_http(simulator_http: Address = HTTP) -> Address:
    return _offset_port(simulator_http, 1)


def get_agent_http(region_index: int, simulator_http: Address = HTTP) -> Address:
    return _offset_port(simulator_http, 10 + region_index)


def _offset_port(address: Address, offset: int) -> Address:
    return Address(address.host, address.port + offset if address.port else 0)
