"""Carries a parcel in one of multiprocessing's pickles.

A pickle cannot hold descriptors. So the parcel waits in the sending process, and the pickle holds a ticket: the address
of a socket there, and a secret that names the parcel. The address is in Linux's abstract namespace, so it needs no
folder, however long TMPDIR is. Such a socket has no permissions, so each side checks that the other is the same user.
"""

import os
import socket
import struct
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from ._core import RawParcel, start_daemon
from ._errors import Denied, Error, NotFound, PeerGone, error_from_errno

_SECRET_SIZE = 16
_FOUND, _MISSING, _RECEIVED = b"f", b"m", b"r"

_waiting: dict[bytes, RawParcel] = {}
_addresses: dict[int, bytes] = {}  # by process, since a forked child has no serving thread
_starting = threading.Lock()


class Ticket(NamedTuple):
    address: bytes
    secret: bytes
    process: int

    def connect(self) -> socket.socket:
        """Gives a socket on which the parcel is about to arrive."""
        connection = _new_socket()
        try:
            connection.connect(self.address)
            if not _is_trusted(connection):
                raise Denied(f"the pickled parcel's sender, process {self.process}, belongs to another user")
            connection.send(self.secret, socket.MSG_NOSIGNAL)
            answer = connection.recv(1)
        except ConnectionError:
            answer = b""
        except BaseException:
            connection.close()
            raise
        if answer == _FOUND:
            return connection
        connection.close()
        if answer == _MISSING:
            raise NotFound("the pickled parcel has been loaded already, and a pickle can be loaded only once")
        raise PeerGone(
            f"the parcel's sender, process {self.process}, has exited or is in another network namespace; "
            "it must live until the pickle is loaded"
        )


def confirm(connection: socket.socket) -> None:
    """Tells the sender that the parcel has arrived, and waits until it has let go of its own."""
    with suppress(ConnectionError):
        connection.send(_RECEIVED, socket.MSG_NOSIGNAL)
        connection.recv(1)


def issue_ticket(parcel: RawParcel) -> Ticket:
    """Keeps the parcel until a process has received it by the ticket."""
    ticket = Ticket(_address(), os.urandom(_SECRET_SIZE), os.getpid())
    _waiting[ticket.secret] = parcel
    return ticket


def _new_socket() -> socket.socket:
    try:
        made = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    except OSError as error:
        raise error_from_errno(error.errno, "cannot create a socket for a pickled parcel") from None
    made.settimeout(None)
    return made


def _is_trusted(connection: socket.socket) -> bool:
    """The peer must be this user, unless one of the two is root."""
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return os.geteuid() in (user, 0) or user == 0


def _address() -> bytes:
    with _starting:
        if os.getpid() not in _addresses:
            listener, address = _new_socket(), b"\0sennet-" + os.urandom(16).hex().encode()
            listener.bind(address)
            listener.listen(socket.SOMAXCONN)
            # Otherwise a forked child would keep the address open after this process has exited, and never answer.
            os.register_at_fork(after_in_child=listener.close)
            start_daemon(_accept_for_ever, listener)
            _addresses[os.getpid()] = address
        return _addresses[os.getpid()]


def _accept_for_ever(listener: socket.socket) -> None:
    while True:
        try:
            connection = listener.accept()[0]
        except OSError:  # This process is out of descriptors. The connection stays queued until there is one.
            time.sleep(0.05)
            continue
        try:
            start_daemon(_serve, connection)
        except Error:
            _serve(connection)


def _serve(connection: socket.socket) -> None:
    """The receiver reports any failure. The parcel then stays, so that the pickle can be loaded again."""
    with connection, suppress(Error, OSError):
        connection.settimeout(None)
        if not _is_trusted(connection):
            return
        secret = connection.recv(_SECRET_SIZE)
        parcel = _waiting.get(secret)
        connection.send(_MISSING if parcel is None else _FOUND, socket.MSG_NOSIGNAL)
        if parcel is not None:
            parcel.send(connection.fileno(), -1)
            if connection.recv(1) == _RECEIVED:
                _waiting.pop(secret, None)
