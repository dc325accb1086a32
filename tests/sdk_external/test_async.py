"""The asynchronous SDK, which streams where the other polls, and has its own transport."""

import asyncio
import os
import unittest
from collections.abc import AsyncIterator

from common import EVERY_BYTE, GATEWAY, PATIENCE
from e2b import (
    AsyncSandbox,
    CommandExitException,
    FileNotFoundException,
    FilesystemEvent,
    PtySize,
    SandboxException,
    SandboxNotFoundException,
    SandboxQuery,
    TimeoutException,
)
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client


class Asynchronous(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self) -> None:
        asyncio.get_running_loop().set_debug(False)
        self.sandbox = await AsyncSandbox.create(envs={"A": "1"}, metadata={"test": self.id()})
        self.commands, self.files = self.sandbox.commands, self.sandbox.files

    async def asyncTearDown(self) -> None:
        await self.sandbox.kill()

    async def test_a_life_from_create_to_kill(self) -> None:
        sandbox = self.sandbox
        await self.files.write("note", "kept")
        await sandbox.set_timeout(1000)
        await sandbox.update_network({"allow_internet_access": False})
        self.assertEqual(len(await sandbox.get_metrics()), 1)
        pages = AsyncSandbox.list(SandboxQuery(metadata={"test": self.id()}))
        self.assertEqual([it.sandbox_id for it in await pages.next_items()], [sandbox.sandbox_id])
        snapshot = await sandbox.create_snapshot()
        snapshots = AsyncSandbox.list_snapshots(sandbox.sandbox_id)
        self.assertEqual(await snapshots.next_items(), [snapshot])
        self.assertTrue(await sandbox.pause())
        self.assertFalse(await sandbox.is_running())
        for copy in [
            *await sandbox.fork(),
            await AsyncSandbox.create(snapshot.snapshot_id),
            await AsyncSandbox.connect(sandbox.sandbox_id),
        ]:
            assert isinstance(copy, AsyncSandbox), copy
            async with copy:
                self.assertEqual((await copy.commands.run("cat note; echo $A")).stdout, "kept1\n")
        self.assertTrue(await AsyncSandbox.delete_snapshot(snapshot.snapshot_id))
        with self.assertRaises(SandboxNotFoundException):
            await sandbox.get_info()

    async def test_many_commands_run_at_once(self) -> None:
        # More than a tenant may have under way. None ends before all have started.
        wait = "until [ -e go ]; do sleep 0.5; done; echo {0}"
        starts = [self.commands.run(wait.format(n), background=True) for n in range(40)]
        handles = await asyncio.gather(*starts)
        self.assertEqual(len(await self.commands.list()), 40)
        await self.files.write("go", "")
        self.assertEqual([int((await it.wait()).stdout) for it in handles], list(range(40)))

    async def test_a_command_is_fed_rejoined_killed_and_timed_out(self) -> None:
        first = await self.commands.run("cat", background=True, stdin=True)
        await first.disconnect()
        chunks: list[str] = []
        second = await self.commands.connect(first.pid, on_stdout=chunks.append)
        await second.send_stdin("a")
        stream = self.commands.stream_input(first.pid)
        await stream.send("b")
        await stream.close()
        await second.close_stdin()
        self.assertEqual(((await second.wait()).stdout, "".join(chunks)), ("ab", "ab"))
        sleeper = await self.commands.run("sleep 600", background=True)
        self.assertTrue(await sleeper.kill())
        with self.assertRaises(CommandExitException):
            await sleeper.wait()
        with self.assertRaises(TimeoutException):
            await self.commands.run("sleep 600", timeout=0.5)
        with self.assertRaisesRegex(SandboxException, '"root" is refused'):
            await self.commands.run("true", user="root")

    async def test_a_terminal_is_resized(self) -> None:
        pty, output = self.sandbox.pty, bytearray()
        terminal = await pty.create(PtySize(rows=11, cols=99), output.extend)
        await pty.resize(terminal.pid, PtySize(rows=22, cols=88))
        await pty.send_stdin(terminal.pid, b"stty size; exit\n")
        await terminal.wait()
        self.assertIn(b"22 88", output)

    async def test_files_stream_both_ways(self) -> None:
        async def chunks() -> AsyncIterator[bytes]:
            for _ in range(8):
                yield EVERY_BYTE

        await self.files.write("a/file", chunks())
        await self.files.rename("a", "b")
        read = [chunk async for chunk in await self.files.read("b/file", "stream")]
        self.assertEqual(b"".join(read), EVERY_BYTE * 8)
        self.assertEqual([it.size for it in await self.files.list("b")], [len(EVERY_BYTE) * 8])
        await self.files.remove("b")
        with self.assertRaises(FileNotFoundException):
            await self.files.get_info("b")

    async def test_a_watcher_is_told_of_changes(self) -> None:
        events: asyncio.Queue[FilesystemEvent] = asyncio.Queue()
        watcher = await self.files.watch_dir("/tmp", events.put_nowait)
        await self.files.make_dir("/tmp/new")
        event = await asyncio.wait_for(events.get(), PATIENCE)
        self.assertEqual((event.name, event.type.value), ("new", "create"))
        await watcher.stop()  # type: ignore[no-untyped-call]

    async def test_an_mcp_client_works_in_the_same_sandbox(self) -> None:
        await self.files.write("/tmp/note", "shared")
        url = f"{GATEWAY}/sandboxes/{self.sandbox.sandbox_id}/mcp"
        headers = {"Authorization": f"Bearer {os.environ['E2B_API_KEY']}"}
        async with (
            create_mcp_http_client(headers) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            ran = await client.call_tool("exec", {"command": "cat /tmp/note; echo $A"})
            self.assertEqual((ran.structured_content or {})["stdout"], "shared1\n")
            await client.call_tool("write_file", {"path": "/home/user/reply", "content": "by MCP"})
        self.assertEqual(await self.files.read("reply"), "by MCP")
