"""Host name lookups in a background thread.

libzmq resolves names in its I/O thread, where a DNS timeout would stall every other connection of the process.
"""

import socket
import threading

from tieline_wire.common.address import Address


class Resolver:
    """Resolves `address` to an IPv4 address without blocking the caller.

    Attributes:
        resolved: the latest successful result, which survives a DNS outage. None before the first.
        error: why the latest lookup gave no result, or None if it succeeded.
    """

    def __init__(self, address: Address) -> None:
        self._address = address
        self._thread: threading.Thread | None = None
        self.resolved = address if address.ip else None
        self.error = None if address.ip else "no reply yet"

    def start_lookup(self) -> None:
        """Look the name up again, unless a lookup is still running."""
        if not (self._address.ip or (self._thread and self._thread.is_alive())):
            self._thread = threading.Thread(target=self._resolve_name, daemon=True)
            self._thread.start()

    def _resolve_name(self) -> None:
        try:
            self.resolved = self._address._replace(host=socket.gethostbyname(self._address.host))
            self.error = None
        except (OSError, UnicodeError) as error:  # UnicodeError: an empty or overlong label
            self.error = str(error)
