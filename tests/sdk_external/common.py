"""What the Python tests share. `sdk_external.rs` starts the gateway and sets the variables."""

import os
import time
import unittest
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
from e2b import CommandExitException, Sandbox, SandboxException

GATEWAY = os.environ["E2B_API_URL"]
# Without these the SDK would turn to E2B's cloud.
assert urlsplit(GATEWAY).hostname == "127.0.0.1" and os.environ["E2B_SANDBOX_URL"] == GATEWAY

# A key that may have two sandboxes.
SMALL_KEY = os.environ["SMALL_KEY"]
# A key whose policy allows OPEN_PORT of the host's loopback, but not CLOSED_PORT. Both answer HTTP.
NETWORK_KEY = os.environ["NETWORK_KEY"]
OPEN_PORT, CLOSED_PORT = os.environ["OPEN_PORT"], os.environ["CLOSED_PORT"]

EVERY_BYTE = bytes(range(256)) * 1024
SERVER = Path(__file__).with_name("server.py").read_text()
PATIENCE = 60

http = httpx.Client(trust_env=False, timeout=PATIENCE)


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def sh(sandbox: Sandbox, command: str) -> str:
    return sandbox.commands.run(command).stdout


def succeeds(sandbox: Sandbox, command: str) -> bool:
    try:
        sh(sandbox, command)
    except CommandExitException:
        return False
    return True


class Case(unittest.TestCase):
    def create(self, template: str | None = None, **options: Any) -> Sandbox:
        sandbox = Sandbox.create(template, **options)
        self.addCleanup(sandbox.kill)
        return sandbox

    def refused(
        self, message: str = "not supported", error: type[Exception] = SandboxException
    ) -> AbstractContextManager[object]:
        return self.assertRaisesRegex(error, message)


class SandboxCase(Case):
    """Each test has a sandbox of its own."""

    def setUp(self) -> None:
        self.sandbox = self.create()
        self.commands, self.files = self.sandbox.commands, self.sandbox.files

    def sh(self, command: str) -> str:
        return sh(self.sandbox, command)
