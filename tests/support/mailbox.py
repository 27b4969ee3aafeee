"""An SMTP server on loopback that keeps what it is sent."""

import email
import email.policy
import re
import socketserver
import threading


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        while (command := self.rfile.readline()) and not command.upper().startswith(b"QUIT"):
            if command.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                data = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.messages.append(email.message_from_bytes(data, policy=email.policy.default))
            self.wfile.write(b"250 ok\r\n")
        self.wfile.write(b"221 bye\r\n")


class Mailbox(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.messages = []
        self.url = f"smtp://127.0.0.1:{self.server_address[1]}?from=soit@example.com"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def subjects_for(self, member):
        return [message["Subject"] for message in self.messages if message["To"] == member.email]

    def links_for(self, address):
        bodies = [message.get_content() for message in self.messages if message["To"] == address]
        return [re.search(r"http\S+", body)[0] for body in bodies]

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
