"""A real SMTP server on loopback, which keeps what it receives."""

import email
import email.policy
from contextlib import contextmanager

from aiosmtpd.controller import Controller

from support.servers import free_port


class Mailbox:
    def __init__(self):
        self.port, self.mails, self.answer = free_port(), [], "250 OK"

    def url(self, to):
        return f"mailto://127.0.0.1:{self.port}?from=spanwise@example.org&to={to}@example.org"

    def subjects(self, to):
        return [mail["Subject"] for mail in self.mails if mail["To"].startswith(to)]

    def text(self, index):
        return self.mails[index].get_body(("plain",)).get_content()

    async def handle_DATA(self, server, session, envelope):
        if self.answer.startswith("250"):
            self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.SMTP))
        return self.answer


@contextmanager
def mailbox():
    box = Mailbox()
    server = Controller(box, "127.0.0.1", box.port, server_hostname="localhost", ready_timeout=30)
    server.start()
    try:
        yield box
    finally:
        server.stop()
