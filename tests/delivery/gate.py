"""A TCP relay in front of a broker, which a test opens and shuts, and which notes every connection attempt."""

import contextlib
import socket
import threading
import time


class Gate:
    """Listens on `port`. While shut it hangs up at once, as a proxy with no broker behind it does."""

    def __init__(self, port, target_port):
        self.attempts = []
        self._target = ("127.0.0.1", target_port)
        self._is_open = True
        self._sockets = []
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", port))
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.shut()
        _hang_up(self._listener)

    def open(self):
        self._is_open = True

    def shut(self):
        with self._lock:
            self._is_open = False
            while self._sockets:
                _hang_up(self._sockets.pop())

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self._admit(self._listener.accept()[0])

    def _admit(self, client):
        with self._lock:
            self.attempts.append(time.monotonic())
            try:
                if not self._is_open:
                    raise ConnectionRefusedError
                server = socket.create_connection(self._target)
            except OSError:
                _hang_up(client)
                return
            self._sockets += [client, server]
        for pair in ((client, server), (server, client)):
            threading.Thread(target=_relay, args=pair, daemon=True).start()


def _relay(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65_536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def _hang_up(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
