"""Moves bytes over a socket for six seconds, and does nothing else."""

import socket
import time

server = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(server.getsockname())
peer, _ = server.accept()
for _ in range(60):
    peer.send(b"data")
    client.recv(4)
    time.sleep(0.1)
