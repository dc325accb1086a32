"""The manual's example runs, and its tables have every call of the SDK."""

import re
import subprocess
import sys
from pathlib import Path

import e2b
from common import SandboxCase
from e2b import Sandbox, Secret, Template, Volume
from e2b.sandbox_async.commands.command import Commands as AsyncCommands
from e2b.sandbox_async.commands.pty import Pty as AsyncPty
from e2b.sandbox_async.filesystem.filesystem import Filesystem as AsyncFilesystem

PAGE = (Path(__file__).parents[2] / "docs/sandbox-api.md").read_text()


class Manual(SandboxCase):
    def test_the_example_works(self) -> None:
        example = PAGE.split("```python\n")[1].split("```")[0]
        self.assertEqual(
            subprocess.check_output([sys.executable, "-c", example]), b"hello world\n\n"
        )

    def test_the_manual_names_every_call(self) -> None:
        named = set(re.findall(r"`([\w.]+)", PAGE))
        owners: dict[str, list[object]] = {
            "": [Sandbox, e2b.AsyncSandbox],
            "commands.": [type(self.commands), AsyncCommands],
            "handle.": [e2b.CommandHandle, e2b.AsyncCommandHandle],
            "pty.": [type(self.sandbox.pty), AsyncPty],
            "files.": [type(self.files), AsyncFilesystem],
            "watcher.": [e2b.WatchHandle, e2b.AsyncWatchHandle],
            "git.": [e2b.Git],
            "Template.": [Template, e2b.AsyncTemplate],
            "Volume.": [Volume, e2b.AsyncVolume],
            "Secret.": [Secret, e2b.AsyncSecret],
        }
        calls = {
            prefix + name
            for prefix, classes in owners.items()
            for owner in classes
            for name in dir(owner)
            # The methods of a template's recipe send nothing.
            if callable(getattr(owner, name)) and not hasattr(e2b.TemplateBase, name)
            if not name.startswith("_")
        }
        self.assertIn("files.read", calls)
        self.assertEqual(calls - named, set())
