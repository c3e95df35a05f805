"""The sender's socket for a udp:// endpoint."""

import contextlib
import errno
import os
import re
import socket
import sys

MIN_BYTES, MAX_BYTES = 128, 65507

_ENDPOINT = re.compile(r"udp://(?:\[(?P<v6>[^\]]+)\]|(?P<v4>[^*\s,/]+)):(?P<port>[0-9]+)")
_ETHERNET_MTU = 1500
_IP_MTU, _IPV6_MTU = 14, 24  # Linux's options, which the socket module does not name.


def _route_bytes(connected: socket.socket) -> int:
    """The most that needs no IP fragments."""
    is_v6 = connected.family == socket.AF_INET6
    option = (socket.IPPROTO_IPV6, _IPV6_MTU) if is_v6 else (socket.IPPROTO_IP, _IP_MTU)
    mtu = _ETHERNET_MTU
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            mtu = connected.getsockopt(*option)
    return max(MIN_BYTES, min(mtu - (48 if is_v6 else 28), MAX_BYTES))


class Datagrams:
    """Sends each message as one datagram, of up to `max_bytes`."""

    def __init__(self, endpoint: str, max_bytes: int | None, timeout: float | None) -> None:
        match = _ENDPOINT.fullmatch(endpoint)
        if not match or not 0 < int(match["port"]) < 2**16:
            raise ValueError(f"cannot send to {endpoint!r}: it is not udp://HOST:PORT")
        if max_bytes is not None and not MIN_BYTES <= max_bytes <= MAX_BYTES:
            raise ValueError(f"a datagram has {MIN_BYTES} to {MAX_BYTES} bytes, not {max_bytes}")
        self._endpoint = endpoint
        self._bounce = 0
        self._socket = socket.socket(
            socket.AF_INET6 if match["v6"] else socket.AF_INET, socket.SOCK_DGRAM
        )
        try:
            self._socket.connect((match["v6"] or match["v4"], int(match["port"])))
        except OSError as error:
            self._socket.close()
            raise ValueError(f"cannot send to {endpoint!r}: {error.strerror}") from error
        self._socket.settimeout(timeout)
        self.max_bytes = max_bytes or _route_bytes(self._socket)

    def send(self, message: bytes) -> None:
        while True:
            try:
                self._socket.send(message)
                return
            except ConnectionRefusedError:  # Of an earlier datagram. The daemon may yet start.
                self._bounce = errno.ECONNREFUSED

    def close(self) -> None:
        self._socket.close()

    def check(self) -> None:
        """ConnectionError says that the network has sent datagrams back."""
        bounce = self._bounce or self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if bounce:
            raise ConnectionError(
                f"datagrams to {self._endpoint} were lost ({os.strerror(bounce)}): "
                "was pixhistd running, and is that its ingest.bind?"
            )
