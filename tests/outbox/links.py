"""A link to a server on loopback that a test can cut, freeze or slow down."""

import select
import socket
import time
from contextlib import closing, contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread


class Forward(BaseRequestHandler):
    def handle(self):
        link, client = self.server, self.request
        with suppress(OSError), closing(socket.create_connection(link.upstream)) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while link.is_open:
                for source in select.select([client, server], [], [], 0.05)[0]:
                    data = source.recv(65536)
                    if not data or (source is client and link.cuts(data)):
                        return
                    if not link.is_frozen:
                        time.sleep(link.delay / 2)
                        (server if source is client else client).sendall(data)


@contextmanager
def link_to(server):
    """``cuts`` is given what a client sends. If it says so, that is lost with the connection."""
    with ThreadingTCPServer(("127.0.0.1", 0), Forward) as link:
        link.upstream, link.is_open = ("127.0.0.1", server.port), True
        link.cuts, link.is_frozen, link.delay = lambda data: False, False, 0
        link.url = server.url_template.format(port=link.server_address[1])
        Thread(target=link.serve_forever, args=[0.02]).start()
        try:
            yield link
        finally:
            link.is_open = False
            link.shutdown()
