"""The line between filecue and a server on loopback, which a test can cut, silence and measure."""

import contextlib
import math
import socket
import threading


class Relay:
    def __init__(self, server_port):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self._server_port = self._listener.getsockname()[1], server_port
        self.connections = self.carried = 0
        self.requests = []  # What clients have sent, piece by piece.
        self._cut_at, self._silent_at = math.inf, math.inf
        self._sockets, self._flows = [], threading.Event()
        self._flows.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, after=0):
        """End all connections, once that many more bytes have passed."""
        self._cut_at = self.carried + after if after else math.inf
        while not after and self._sockets:
            with contextlib.suppress(OSError, IndexError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)

    def silence(self, after=0):
        """Connections stay open, and nothing passes until `resume`."""
        self._silent_at = self.carried + after

    @property
    def is_silent(self):
        return not self._flows.is_set()

    def resume(self):
        self._silent_at = math.inf
        self._flows.set()

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        self.resume()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                self.connections += 1
                threading.Thread(target=self._join, args=[client], daemon=True).start()

    def _join(self, client):
        with client, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._server_port)) as server:
            self._sockets += (client, server)
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self._carry, args=[server, client, []], daemon=True)
            back.start()
            self._carry(client, server, self.requests)
            back.join()

    def _carry(self, source, target, record):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if self.carried >= self._silent_at:
                    self._flows.clear()
                while not self._flows.wait(0.05):
                    if source not in self._sockets:
                        return
                self.carried += len(data)
                if self.carried >= self._cut_at:
                    self.cut()
                record.append(data[:200])
                target.sendall(data)
        for end in (source, target):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
