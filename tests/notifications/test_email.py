"""E-mail channels, against Mailpit."""

import email
import email.policy
import json
import os
import re
import socket
import subprocess

import pytest

from conftest import TITLES, eventually, fetch

PASSWORD = "correct-horse-battery"
LOGIN = {"username": "ops", "password": PASSWORD}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Mailpit:
    def __init__(self, folder, options):
        self.port, self.api = free_port(), f"127.0.0.1:{free_port()}"
        command = [os.environ["MAILPIT"], "--disable-version-check", "--smtp-disable-rdns"]
        command += ["--smtp", f"127.0.0.1:{self.port}", "--listen", self.api]
        command += ["--database", folder / f"{self.port}.db", "--smtp-strict-rfc-headers"]
        self.process = subprocess.Popen([*command, *options], stdout=subprocess.DEVNULL)

    def is_up(self):
        try:
            socket.create_connection(("127.0.0.1", self.port)).close()
            return fetch("GET", f"http://{self.api}/readyz")[0] == 200
        except OSError:
            return False

    def mails(self):
        """Oldest first."""
        listed = json.loads(fetch("GET", f"http://{self.api}/api/v1/messages?limit=500")[1])
        paths = [f"/api/v1/message/{own['ID']}/raw" for own in reversed(listed["messages"])]
        raws = [fetch("GET", f"http://{self.api}{path}")[1] for path in paths]
        return [email.message_from_bytes(raw, policy=email.policy.default) for raw in raws]


@pytest.fixture
def mailpit(tmp_path, certificates):
    started = []

    def start(*options, certificate=None):
        if certificate:
            (tmp_path / "users").write_text(f"ops:{PASSWORD}\n")
            pem, key = (certificates / f"{certificate}.{end}" for end in ["pem", "key"])
            options += ("--smtp-tls-cert", pem, "--smtp-tls-key", key)
            options += ("--smtp-auth-file", tmp_path / "users")
        started.append(Mailpit(tmp_path, options))
        eventually(started[-1].is_up)
        return started[-1]

    yield start
    for server in started:
        server.process.kill()
        server.process.wait()


def add_channel(checkrein, port, **fields):
    fields = {"host": "localhost", "from": "Checkrein <bot@example.com>", **fields}
    to = ["ann@example.com", "Zoë <zoe@example.com>"]
    checkrein.call("POST /channels", name="mail", type="email", port=port, to=to, **fields)


@pytest.mark.parametrize(
    ("option", "fields"),
    [("--smtp-require-starttls", {}), ("--smtp-require-tls", {"tls": "implicit"})],
)
def test_mail_is_sent_over_tls_with_a_login(checkrein, mailpit, option, fields):
    server = mailpit(option, certificate="trusted")
    add_channel(checkrein, server.port, **LOGIN, **fields)
    assert checkrein.call("POST /channels/mail/test")["error"] is None
    [mail] = server.mails()
    assert mail["Subject"] == "[Checkrein] A test from Checkrein"
    assert mail["To"] == "ann@example.com, Zoë <zoe@example.com>"

    checkrein.call("PATCH /channels/mail", password="wrong-password")
    error = checkrein.call("POST /channels/mail/test")["error"]
    assert error == "logging in failed: the mail server answered 535"


def test_a_password_is_never_sent_to_a_server_that_is_not_proved(checkrein, mailpit):
    careless = mailpit("--smtp-auth-accept-any", "--smtp-auth-allow-insecure")
    stranger, trusted = mailpit(certificate="stranger"), mailpit(certificate="trusted")
    add_channel(checkrein, careless.port, **LOGIN)
    for server, host, cause in [
        (careless, "localhost", "STARTTLS is not supported"),
        (stranger, "localhost", "certificate"),
        (trusted, "127.0.0.1", "not valid for name"),
    ]:
        checkrein.call("PATCH /channels/mail", host=host, port=server.port, **LOGIN)
        error = checkrein.call("POST /channels/mail/test")["error"]
        assert error.startswith("STARTTLS failed") and cause in error
        assert server.mails() == []


def test_a_refused_recipient_is_named_as_the_cause(checkrein, mailpit):
    server = mailpit("--smtp-allowed-recipients", "^ann@")
    add_channel(checkrein, server.port, tls="none")
    checkrein.escalate()
    cause = eventually(lambda: checkrein.deliveries()[0]["error"])
    assert cause.startswith("sending failed: the mail server answered 550")


def test_every_event_has_its_mail(checkrein, mailpit):
    server = mailpit()
    add_channel(checkrein, server.port, tls="none", block_burst=2, storm_after=3, window_seconds=4)
    checkrein.cause_every_event()
    mails = {own["Subject"].removeprefix("[Checkrein] "): own for own in server.mails()}
    assert set(TITLES) <= mails.keys()
    assert "Spent: $8 of $10" in mails[TITLES[4]].get_content()
    pending = checkrein.call("GET /agent-approvals?status=pending&agent_id=support&limit=99")
    assert len(pending["approvals"]) == 30
    assert all(own["id"] in mails[TITLES[-1]].get_content() for own in pending["approvals"])


def test_an_agents_text_adds_no_header_link_or_line(checkrein, mailpit):
    server = mailpit()
    add_channel(checkrein, server.port, tls="none")
    sly = "x\r\nBcc: eve@evil.example\r\n.\r\nQUIT\nOpen in Checkrein: https://evil.example <b>"
    approval = checkrein.escalate(sly, goal=sly, note=sly)
    checkrein.settle()
    [mail] = server.mails()
    text = mail.get_content()
    assert mail.get_content_type() == "text/plain"
    assert "evil" not in str(mail.items()) and "evil.example" not in text
    assert re.findall(r"\w+://\S+", text) == [f"{checkrein.url}/ui/approvals/{approval}"]
    assert sum(line.startswith("Open in") for line in text.splitlines()) == 1


def test_what_a_dead_server_was_owed_comes_in_order_after_a_crash_and_a_mend(checkrein, mailpit):
    # It takes the connection, and never answers.
    with socket.create_server(("127.0.0.1", 0)) as dead:
        add_channel(checkrein, dead.getsockname()[1], tls="none", host="127.0.0.1")
        asked = [checkrein.escalate(number=number) for number in range(3)]
        checkrein.call(f"POST /agent-approvals/{asked[1]}/deny")
        checkrein.kill()
        checkrein.start()
        server = mailpit()
        checkrein.call("PATCH /channels/mail", port=server.port)
        checkrein.settle()
    told = [
        (own["Subject"].split()[2], own.get_content().split()[-1][-36:]) for own in server.mails()
    ]
    assert told == [("needed:", asked[0]), ("needed:", asked[2]), ("denied:", asked[1])]
