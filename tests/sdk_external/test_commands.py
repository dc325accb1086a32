"""Commands, terminals and the SDK's git helpers."""

import hashlib
from contextlib import suppress

from common import EVERY_BYTE, SandboxCase, eventually, succeeds
from e2b import (
    CommandExitException,
    CommandHandle,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    TimeoutException,
)


def read_until(terminal: CommandHandle, wanted: bytes) -> None:
    seen = b""
    for _, _, output in terminal:
        seen += output or b""
        if wanted in seen:
            return
    raise AssertionError(f"no {wanted!r} in {seen!r}")


class Commands(SandboxCase):
    def test_a_result_has_both_streams_and_the_status(self) -> None:
        with self.assertRaises(CommandExitException) as raised:
            self.sh("echo out; echo é >&2; exit 143")
        failure = raised.exception
        self.assertEqual((failure.stdout, failure.stderr, failure.exit_code), ("out\n", "é\n", 143))
        result = self.commands.run("cat; echo $A $PWD", envs={"A": "1"}, cwd="/tmp", user="user")
        self.assertEqual((result.stdout, result.stderr, result.error), ("1 /tmp\n", "", None))
        self.assertEqual(self.commands.run("echo $0", shell=["sh", "-c"]).stdout, "sh\n")
        self.assertRaises(InvalidArgumentException, self.commands.run, "true", cwd="/absent")

    def test_output_arrives_while_the_command_runs(self) -> None:
        def release(_: str) -> None:
            self.files.write("go", "")

        command = "echo waiting; until [ -e go ]; do sleep 0.05; done; echo done >&2"
        self.assertEqual(self.commands.run(command, on_stdout=release).stderr, "done\n")

    def test_long_output_arrives_whole(self) -> None:
        self.assertEqual(self.sh("seq 300000"), "".join(f"{n + 1}\n" for n in range(300_000)))

    def test_a_command_is_listed_until_it_is_killed(self) -> None:
        running = self.commands.run("sleep 600", background=True, envs={"A": "1"}, cwd="/tmp")
        [process] = self.commands.list()
        self.assertEqual((process.pid, process.args[-1]), (running.pid, "sleep 600"))
        self.assertEqual((process.envs, process.cwd), ({"A": "1"}, "/tmp"))
        self.assertTrue(running.kill())
        self.assertRaises(CommandExitException, running.wait)
        self.assertEqual(self.commands.list(), [])
        self.assertFalse(self.commands.kill(running.pid))
        self.assertRaises(NotFoundException, self.commands.connect, running.pid)

    def test_a_pid_is_the_shells_own(self) -> None:
        running = self.commands.run("echo $$", background=True)
        self.assertEqual(running.wait().stdout, f"{running.pid}\n")

    def test_stdin_takes_any_bytes_and_ends(self) -> None:
        running = self.commands.run("sha256sum", background=True, stdin=True)
        running.send_stdin(EVERY_BYTE)
        self.commands.stream_input(running.pid, ["é", EVERY_BYTE])
        running.close_stdin()
        digest = hashlib.sha256(EVERY_BYTE + "é".encode() + EVERY_BYTE).hexdigest()
        self.assertEqual(running.wait().stdout, f"{digest}  -\n")
        with self.refused("stdin is closed"):
            self.commands.run("sleep 600", background=True).send_stdin("lost")

    def test_a_command_outlives_its_connection(self) -> None:
        first = self.commands.run("read line; echo got $line", background=True, stdin=True)
        first.disconnect()
        second = self.commands.connect(first.pid)
        self.commands.send_stdin(first.pid, "it\n")
        self.assertEqual(second.wait().stdout, "got it\n")

    def test_what_a_command_leaves_running_goes_on(self) -> None:
        pid = self.sh("nohup sleep 600 >/dev/null 2>&1 & echo $!")
        self.assertTrue(succeeds(self.sandbox, f"kill -0 {pid}"))

    def test_a_time_out_ends_the_command(self) -> None:
        self.assertRaises(TimeoutException, self.commands.run, "sleep 600", timeout=0.5)
        eventually(lambda: self.commands.list() == [])

    def test_a_sandbox_survives_a_command_that_kills_everything(self) -> None:
        # The SDK's error for a broken stream depends on where it broke.
        with suppress(Exception):
            self.sh("echo alive >note; kill -9 -1")
        self.assertEqual(self.sh("cat note"), "alive\n")

    def test_a_terminal_is_resized_rejoined_and_killed(self) -> None:
        pty = self.sandbox.pty
        first = pty.create(PtySize(rows=11, cols=99), envs={"A": "1"}, cwd="/tmp")
        pty.send_stdin(first.pid, b"echo $(stty size) $A $PWD $TERM\n")
        read_until(first, b"11 99 1 /tmp xterm-256color")
        first.disconnect()
        second = pty.connect(first.pid)
        pty.resize(first.pid, PtySize(rows=22, cols=88))
        pty.stream_input(first.pid, ["sh -c 'stty size; ", b"exec sleep 600'\n"])
        read_until(second, b"22 88")
        pty.send_stdin(first.pid, b"\x03")
        read_until(second, b"^C")
        pty.send_stdin(first.pid, b"echo status $?\n")
        read_until(second, b"status 130")
        self.assertTrue(pty.kill(first.pid))
        self.assertRaises(CommandExitException, second.wait)
        self.assertFalse(pty.kill(first.pid))

    def test_every_git_helper_works(self) -> None:
        git, work, origin = self.sandbox.git, "/home/user/work", "/home/user/origin"
        git.configure_user("Ada", "ada@example.org")
        git.set_config("pull.ff", "only")
        self.assertEqual(git.get_config("user.name"), "Ada")
        git.init(origin, bare=True, initial_branch="main")
        git.init(work, initial_branch="main")
        git.remote_add(work, "origin", origin)
        self.assertEqual(git.remote_get(work, "origin"), origin)
        self.files.write(f"{work}/file", "one")
        git.add(work)
        git.commit(work, "One")
        git.push(work, "origin", "main")
        git.clone(origin, "/home/user/copy")
        git.create_branch(work, "side")
        git.checkout_branch(work, "main")
        git.delete_branch(work, "side")
        self.assertEqual(git.branches(work).branches, ["main"])
        self.files.write(f"{work}/file", "two")
        git.add(work)
        git.reset(work, "mixed")
        self.assertFalse(git.status(work).is_clean)
        git.restore(work, ["file"])
        self.assertTrue(git.status(work).is_clean)
        git.commit(work, "Two", allow_empty=True)
        git.push(work)
        git.pull("/home/user/copy")
        self.assertEqual(self.sh("git -C copy log --format='%s %an'"), "Two Ada\nOne Ada\n")
        git.dangerously_authenticate("ada", "word", host="git.invalid")
        self.assertIn("ada:word@git.invalid", self.files.read(".git-credentials"))
