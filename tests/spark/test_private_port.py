"""Nobody but its own process reaches the embedded engine."""

import os
import socket
import stat

import psutil
import pytest

from gace_core import InputError
from gace_core.spark.engines import is_embedded, scratch_folder
from gace_core.spark.private_port import LOOPBACK, sole_connection


def test_the_engines_port_admits_nobody_else(spark):
    if not is_embedded(spark):
        pytest.skip("the tests run on Spark")
    assert spark.range(3).count() == 3
    own = psutil.Process().net_connections("tcp")
    (listening,) = {one.laddr for one in own if one.status == "LISTEN"} & {one.raddr for one in own}
    (client,) = (one.laddr for one in own if one.raddr == listening)
    for source in ((LOOPBACK, 0), ("127.0.0.2", client.port)):
        with pytest.raises(TimeoutError):
            socket.create_connection(listening, timeout=0.3, source_address=source)
    assert stat.S_IMODE(os.stat(scratch_folder()).st_mode) == 0o700
    with socket.socket(socket.AF_UNIX) as second, pytest.raises(ConnectionRefusedError):
        second.connect(f"{scratch_folder()}/engine")


def test_a_container_that_forbids_the_filter_gets_one_line_and_no_open_port(monkeypatch):
    def forbid(*_):
        raise PermissionError

    with monkeypatch.context() as patched:
        servers = []

        def listen():
            servers.append(socket.create_server((LOOPBACK, 0)))
            patched.setattr(socket.socket, "setsockopt", forbid)

        with pytest.raises(InputError, match="engine: spark"):
            sole_connection(listen)
    with servers[0] as server, pytest.raises(ConnectionRefusedError):
        socket.create_connection(server.getsockname(), timeout=0.3)


def test_whoever_connects_as_the_port_opens_is_never_accepted():
    servers = []
    with socket.socket() as early:

        def listen():
            servers.append(server := socket.create_server((LOOPBACK, 0)))
            early.connect(server.getsockname())
            with pytest.raises(OSError, match="Too many open files"):
                server.accept()

        with pytest.raises(InputError, match="turned away"):
            sole_connection(listen)
        with pytest.raises(ConnectionResetError):
            early.recv(1)
    servers[0].close()
