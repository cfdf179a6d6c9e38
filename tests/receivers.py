"""A webhook and a mail server on loopback, which keep what they are sent."""

import contextlib
import email
import email.policy
import http.server
import json
import re
import threading

from harness import free_port

TOKEN = "t0ps3cr3tt0ken"


class Webhook(contextlib.ExitStack):
    """While its `status` is not 200, it keeps nothing."""

    def __init__(self):
        super().__init__()
        self.messages, self.refused, self.status = [], 0, 200
        hook = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                data = self.rfile.read(length := int(self.headers["Content-Length"]))
                if (status := hook.status) == 200 and len(data) == length:
                    hook.messages.append(json.loads(data))
                else:
                    hook.refused += 1
                with contextlib.suppress(OSError):
                    self.send_response(status), self.end_headers()

            def log_message(self, *_):
                pass

        server = self.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self.callback(server.shutdown)
        self.url = f"json://127.0.0.1:{server.server_port}/{TOKEN}"

    @property
    def bodies(self):
        return [message["message"] for message in self.messages]

    @property
    def told(self):
        """How many messages there were before they were gathered."""
        more = (re.search(r"and ([\d,]+) more$", message["title"]) for message in self.messages)
        return sum(1 + int(found[1].replace(",", "")) if found else 1 for found in more)


class MailServer(contextlib.ExitStack):
    """It refuses connections until it is started."""

    def __init__(self):
        super().__init__()
        self.mails, self._port = [], free_port()
        self.url = f"mailto://127.0.0.1:{self._port}?from=agent@example.org&to=ops@example.org"

    def start(self):
        from aiosmtpd.controller import Controller

        controller = Controller(self, hostname="127.0.0.1", port=self._port, ready_timeout=30)
        controller.start()
        self.callback(controller.stop)

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"
