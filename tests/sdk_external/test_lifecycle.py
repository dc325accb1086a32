"""Making, finding, pausing, copying and ending sandboxes."""

import os
import uuid
from datetime import UTC, datetime, timedelta
from typing import Any

from common import SMALL_KEY, Case, eventually, sh, succeeds
from e2b import (
    E2B,
    AuthenticationException,
    RateLimitException,
    Sandbox,
    SandboxNotFoundException,
    SandboxNotRunningException,
    SandboxQuery,
    SandboxState,
    TimeoutException,
)


def listed(order: Any = None, **query: Any) -> list[str]:
    return [it.sandbox_id for it in Sandbox.list(SandboxQuery(**query), order=order).next_items()]


def lifetime(sandbox: Sandbox) -> float:
    info = sandbox.get_info()
    return (info.end_at - info.started_at).total_seconds()


class Lifecycle(Case):
    def test_a_sandbox_has_what_it_was_made_with(self) -> None:
        sandbox = self.create(timeout=1000, metadata={"task": "é"}, envs={"A": "1 '2'\n$3"})
        self.assertEqual(sh(sandbox, 'printf %s "$A"'), "1 '2'\n$3")
        self.assertEqual(sh(sandbox, "whoami; pwd; echo $HOME"), "user\n/home/user\n/home/user\n")
        info = sandbox.get_info()
        self.assertEqual((info.sandbox_id, info.template_id), (sandbox.sandbox_id, "base"))
        self.assertEqual((info.metadata, info.state), ({"task": "é"}, SandboxState.RUNNING))
        self.assertAlmostEqual(lifetime(sandbox), 1000, delta=1)
        self.assertEqual(sh(self.create(), 'printf %s "$A"'), "")

    def test_a_template_is_shared_and_each_sandbox_writes_to_its_own_layer(self) -> None:
        one, other = self.create("tiny"), self.create("tiny")
        sh(one, "echo changed >/etc/greeting")
        self.assertEqual(one.files.read("/etc/greeting"), "changed\n")
        self.assertEqual(other.files.read("/etc/greeting"), "hello\n")
        self.assertIn(one.sandbox_id, listed(template="tiny"))
        self.assertNotIn(one.sandbox_id, listed(template="base"))
        with self.refused("playground template add"):
            self.create("absent")

    def test_connect_reaches_the_same_sandbox_and_never_shortens_its_life(self) -> None:
        sandbox = self.create(timeout=1000)
        sandbox.files.write("/tmp/note", "here")
        self.assertEqual(sh(Sandbox.connect(sandbox.sandbox_id, 10), "cat /tmp/note"), "here")
        self.assertAlmostEqual(lifetime(sandbox), 1000, delta=1)
        sandbox.connect(timeout=2000)
        self.assertGreaterEqual(lifetime(sandbox), 2000)
        sandbox.set_timeout(100)
        self.assertLess(lifetime(sandbox), 1000)

    def test_a_list_has_filters_an_order_and_pages(self) -> None:
        mine = {"a b&c=d%20+é": f"{uuid.uuid4()} &=%2B+/é"}
        ids = [self.create(metadata=mine | {"n": str(n)}).sandbox_id for n in range(3)]
        Sandbox.pause(ids[0])
        self.assertEqual(listed(metadata=mine), ids[::-1])
        self.assertEqual(listed("asc", metadata=mine), ids)
        self.assertEqual(listed(metadata=mine | {"n": "1"}), [ids[1]])
        self.assertEqual(listed(metadata=mine, state=[SandboxState.PAUSED]), [ids[0]])
        self.assertEqual(listed(metadata=mine, state=list(SandboxState)), ids[::-1])
        for hours, wanted in [(-1, ids[::-1]), (1, [])]:
            after = datetime.now(UTC) + timedelta(hours=hours)
            self.assertEqual(listed(metadata=mine, started_after=after), wanted)
        pages, sizes = Sandbox.list(SandboxQuery(metadata=mine), limit=2), []
        while pages.has_next:
            sizes.append(len(pages.next_items()))
        self.assertEqual(sizes, [2, 1])

    def test_a_killed_sandbox_is_gone_for_every_call(self) -> None:
        with Sandbox.create() as sandbox:
            self.assertTrue(sandbox.is_running())
            running = sandbox.commands.run("sleep 600", background=True)
        self.assertRaises(TimeoutException, running.wait)
        self.assertFalse(sandbox.is_running())
        self.assertFalse(sandbox.kill())
        self.assertRaises(SandboxNotRunningException, sh, sandbox, "true")
        self.assertRaises(SandboxNotRunningException, sandbox.files.read, "/etc/passwd")
        self.assertRaises(SandboxNotRunningException, sandbox.files.list, "/")
        self.assertRaises(SandboxNotFoundException, sandbox.set_timeout, 10)
        for call in ["get_info", "get_metrics", "connect", "pause", "fork", "create_snapshot"]:
            self.assertRaises(SandboxNotFoundException, getattr(sandbox, call))

    def test_a_time_out_kills_or_pauses(self) -> None:
        killed, paused = self.create(), self.create(lifecycle={"on_timeout": "pause"})
        woken = self.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
        woken.files.write("note", "kept")
        for sandbox in [killed, paused, woken]:
            sandbox.set_timeout(1)
        eventually(lambda: {paused.sandbox_id, woken.sandbox_id} <= set(self.paused()))
        self.assertRaises(SandboxNotFoundException, killed.get_info)
        self.assertFalse(paused.is_running())
        self.assertEqual(woken.files.read("note"), "kept")

    def paused(self) -> list[str]:
        return listed(state=[SandboxState.PAUSED])

    def test_a_pause_keeps_files_and_variables_but_no_process(self) -> None:
        sandbox = self.create(envs={"A": "1"})
        sh(sandbox, "echo home >note; echo tmp >/tmp/note")
        sandbox.commands.run("sleep 600", background=True).disconnect()
        self.assertTrue(sandbox.pause())
        self.assertFalse(sandbox.beta_pause(mode="filesystem"))
        self.assertRaises(TimeoutException, sh, sandbox, "true")
        sandbox.connect(on_resume="reboot")
        self.assertEqual(sandbox.commands.list(), [])
        self.assertEqual(sh(sandbox, "cat note /tmp/note; echo $A"), "home\ntmp\n1\n")

    def test_a_paused_sandbox_lasts_for_its_retention(self) -> None:
        sandbox = self.create(lifecycle={"paused_retention": 1000})
        sandbox.pause()
        self.assertIsNotNone(sandbox.get_info().paused_expires_at)
        sandbox.set_paused_retention(None)
        self.assertIsNone(sandbox.get_info().paused_expires_at)
        sandbox.set_paused_retention(1)
        eventually(lambda: sandbox.sandbox_id not in self.paused())

    def test_a_fork_starts_with_the_files_and_goes_its_own_way(self) -> None:
        source = self.create("tiny", envs={"A": "1"})
        sh(source, "echo first >note; rm /etc/greeting")
        forks = source.fork(count=2)
        self.assertEqual(len(forks), 2)
        for fork in forks:
            assert isinstance(fork, Sandbox), fork
            self.addCleanup(fork.kill)
            self.assertEqual(sh(fork, "echo $A >>note; echo $(<note)"), "first 1\n")
            self.assertFalse(fork.files.exists("/etc/greeting"))
        self.assertEqual(source.files.read("note"), "first\n")

    def test_a_snapshot_outlives_its_sandbox(self) -> None:
        source, name = self.create(), f"snap-{uuid.uuid4()}"
        source.files.write("note", "then")
        snapshot = source.create_snapshot(name)
        source.files.write("note", "now")
        self.assertEqual(Sandbox.list_snapshots(source.sandbox_id).next_items(), [snapshot])
        source.kill()
        self.assertEqual(Sandbox.list_snapshots(name=name).next_items(), [snapshot])
        copies = [self.create(snapshot.snapshot_id), self.create(name)]
        self.assertTrue(Sandbox.delete_snapshot(snapshot.snapshot_id))
        self.assertFalse(Sandbox.delete_snapshot(snapshot.snapshot_id))
        self.assertEqual([copy.files.read("note") for copy in copies], ["then", "then"])

    def test_metrics_count_memory_and_disk(self) -> None:
        sandbox = self.create()
        sandbox.files.write("megabyte", os.urandom(1 << 20))
        [sample] = sandbox.get_metrics()
        self.assertTrue(0 < sample.mem_used < sample.mem_total, sample)
        self.assertTrue(1 << 20 <= sample.disk_used < sample.disk_total, sample)
        self.assertEqual(sandbox.get_metrics(end=sample.timestamp - timedelta(hours=1)), [])

    def test_a_repeated_create_gives_the_same_sandbox(self) -> None:
        key = str(uuid.uuid4())
        first, second = self.create(idempotency_key=key), self.create(idempotency_key=key)
        self.assertEqual(first.sandbox_id, second.sandbox_id)

    def test_a_key_has_its_own_sandboxes_and_quota(self) -> None:
        mine, small = self.create(), E2B(api_key=SMALL_KEY).Sandbox
        snapshot = mine.create_snapshot().snapshot_id
        self.assertRaises(SandboxNotFoundException, small.connect, mine.sandbox_id)
        self.assertFalse(small.kill(mine.sandbox_id))
        self.assertEqual(small.list().next_items(), [])
        with self.refused("was not found"):
            small.create(snapshot)
        self.assertFalse(small.delete_snapshot(snapshot))
        self.assertTrue(Sandbox.delete_snapshot(snapshot))
        with small.create(), small.create():
            self.assertRaises(RateLimitException, small.create)
        with small.create() as again:
            self.assertTrue(succeeds(again, "true"))
        self.assertRaises(AuthenticationException, Sandbox.create, api_key="e2b_" + "0" * 40)
