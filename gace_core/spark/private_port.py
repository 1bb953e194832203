"""Starts a server that has no authentication, so that no connection but one of ours reaches it.

Any local user may connect to a port on the loopback address. So the server starts while the process
can open no further file, and therefore accept nobody. By the time that it can, the kernel drops
every packet that does not come from our own socket. This needs Linux.
"""

import ctypes
import os
import resource
import select
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from threading import Thread

from gace_core.errors import InputError

LOOPBACK = "127.0.0.1"
SO_ATTACH_FILTER = 26
# These are the instructions of a classic socket filter, and the places in a TCP packet.
LOAD_WORD = 0x20
LOAD_HALF_WORD = 0x28
JUMP_IF_EQUAL = 0x15
RETURN = 0x06
SOURCE_PORT = 0
SOURCE_ADDRESS = 2**32 - 0x100000 + 12
WHOLE_PACKET = 2**32 - 1
BYTES_AT_ONCE = 2**20


def sole_connection(listen: Callable[[], None]) -> socket.socket:
    """`listen` must open one socket and no other file. No other thread may close one meanwhile."""
    ours = socket.socket()
    ours.bind((LOOPBACK, 0))
    os.close(last_descriptor := os.dup(ours.fileno()))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (last_descriptor + 1, limits[1]))
    try:
        listen()
        listener = socket.socket(fileno=last_descriptor)
        try:
            _admit_only(ours, listener)
            address = listener.getsockname()
        except BaseException:
            listener.shutdown(socket.SHUT_RDWR)
            raise
        finally:
            listener.detach()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    ours.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    ours.connect(address)
    return ours


def _admit_only(ours: socket.socket, listener: socket.socket) -> None:
    host, port = ours.getsockname()
    steps = [
        (LOAD_WORD, 0, 0, SOURCE_ADDRESS),
        (JUMP_IF_EQUAL, 0, 3, int.from_bytes(socket.inet_aton(host))),
        (LOAD_HALF_WORD, 0, 0, SOURCE_PORT),
        (JUMP_IF_EQUAL, 0, 1, port),
        (RETURN, 0, 0, WHOLE_PACKET),
        (RETURN, 0, 0, 0),
    ]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    described = struct.pack("HP", len(steps), ctypes.addressof(program))
    try:
        listener.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, described)
    except PermissionError:
        raise InputError(
            "this container does not let the embedded engine close its port to other users. Give "
            "it a network of its own, or set `engine: spark`."
        ) from None
    if select.select([listener], [], [], 0)[0]:
        raise InputError(
            "another program connected to the embedded engine's port as it opened, and was turned "
            "away. Run the command again, or set `engine: spark`."
        )


def offer_at(path: str, connection: socket.socket) -> None:
    """Join the connection to the first client of a Unix socket. gRPC takes no open socket."""
    door = socket.create_server(path, family=socket.AF_UNIX)

    def pass_on(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(BYTES_AT_ONCE):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def join() -> None:
        with door:
            client, _ = door.accept()
        Thread(target=pass_on, args=(connection, client), daemon=True).start()
        pass_on(client, connection)

    Thread(target=join, daemon=True).start()
