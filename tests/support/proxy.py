"""A TCP relay on loopback that counts what a server sends, and can slow it to a given link speed."""

import socket
import threading
import time
from contextlib import suppress


class Proxy:
    def __init__(self, port, megabits=None):
        self.received = 0
        self._target, self._bytes_per_second = port, megabits and megabits * 125_000
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets, self._lock, self._free_at = [self._listener], threading.Lock(), 0.0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._target))
                self._sockets += [client, server]
                for source, sink in ((client, server), (server, client)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(
                        target=self._relay, args=(source, sink, source is server), daemon=True
                    ).start()

    def _relay(self, source, sink, from_server):
        with suppress(OSError):
            while data := source.recv(65536 if self._bytes_per_second else 1 << 20):
                if from_server:
                    self._carry(len(data))
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def _carry(self, size):
        with self._lock:
            self.received += size
            if not self._bytes_per_second:
                return
            # A little credit makes up for oversleeping.
            self._free_at = max(self._free_at, time.monotonic() - 0.002) + size / self._bytes_per_second
        time.sleep(max(self._free_at - time.monotonic(), 0))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for one in self._sockets:
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
            one.close()
