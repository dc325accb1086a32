"""Files, by the SDK's calls and by signed URLs."""

import io
from datetime import UTC, datetime

from common import EVERY_BYTE, SandboxCase, eventually, http
from e2b import (
    FileNotFoundException,
    FilesystemEvent,
    FileType,
    InvalidArgumentException,
    SandboxException,
)


class Files(SandboxCase):
    def test_any_bytes_come_back_however_they_were_sent(self) -> None:
        self.files.write("form", EVERY_BYTE)
        self.files.write("raw", EVERY_BYTE, use_octet_stream=True)
        self.files.write("gzip", EVERY_BYTE, gzip=True)
        self.files.write("file", io.BytesIO(EVERY_BYTE))
        self.files.write("file in a form", io.BytesIO(EVERY_BYTE), use_octet_stream=False)
        self.files.write("chunks", iter([EVERY_BYTE[:7], EVERY_BYTE[7:]]), gzip=True)
        for name in ["form", "raw", "gzip", "file", "file in a form", "chunks"]:
            self.assertEqual(self.files.read(name, "bytes"), EVERY_BYTE, name)
        self.assertEqual(b"".join(self.files.read("raw", "stream", gzip=True)), EVERY_BYTE)

    def test_a_write_makes_folders_and_replaces_what_was_there(self) -> None:
        written = self.files.write("a/b/c.txt", "é, at some length")
        self.assertEqual((written.name, written.path), ("c.txt", "/home/user/a/b/c.txt"))
        self.assertEqual(self.sh("cat a/b/c.txt"), "é, at some length")
        self.files.write("~/a/b/c.txt", "")
        self.assertEqual(self.files.read("/home/user/a/b/c.txt"), "")

    def test_odd_names_stay_as_they_are(self) -> None:
        names = ["a b+c", "100%25", "é😀", 'a"b', "a\\b", "a;b=c&d#e?", "-rf", "a\nb"]
        self.files.write_files([{"path": f"many/{name}", "data": name} for name in names])
        for name in names:
            self.files.write(f"one/{name}", name)
        for folder in ["many", "one"]:
            found = {it.name: self.files.read(it.path) for it in self.files.list(folder)}
            self.assertEqual(found, {name: name for name in names})

    def test_entries_are_listed_and_described(self) -> None:
        self.sh("mkdir -p top/sub; printf abc >top/sub/f; chmod 640 top/sub/f; ln -s sub top/link")
        self.sh("touch -d @86400 top/sub/f")
        listed = [(it.name, it.type) for it in self.files.list("top")]
        self.assertEqual(listed, [("link", FileType.SYMLINK), ("sub", FileType.DIR)])
        self.assertEqual([it.name for it in self.files.list("top", depth=2)], ["link", "sub", "f"])
        info = self.files.get_info("top/sub/f")
        self.assertEqual((info.size, info.mode, info.permissions), (3, 0o640, "-rw-r-----"))
        self.assertEqual((info.owner, info.group, info.type), ("user", "user", FileType.FILE))
        self.assertEqual(info.modified_time, datetime(1970, 1, 2, tzinfo=UTC))
        self.assertEqual(self.files.get_info("top/link").symlink_target_type, FileType.DIR)

    def test_metadata_stays_with_a_file(self) -> None:
        written = self.files.write("f", "", metadata={"by": "me"})
        self.assertEqual(written.metadata, {"by": "me"})
        self.assertEqual(self.files.rename("f", "g").metadata, {"by": "me"})
        [fork] = self.sandbox.fork()
        assert not isinstance(fork, Exception), fork
        self.addCleanup(fork.kill)
        self.assertEqual(fork.files.get_info("g").metadata, {"by": "me"})

    def test_folders_are_made_renamed_and_removed(self) -> None:
        self.assertTrue(self.files.make_dir("a/b"))
        self.assertFalse(self.files.make_dir("a/b"))
        self.assertEqual(self.files.rename("a", "c/d").path, "/home/user/c/d")
        self.assertEqual((self.files.exists("a"), self.files.exists("c/d/b")), (False, True))
        self.files.remove("c")
        self.files.remove("c")
        self.assertFalse(self.files.exists("c"))

    def test_a_templates_folder_can_be_renamed(self) -> None:
        files = self.create("tiny").files
        files.rename("/etc", "/moved")
        self.assertEqual(files.read("/moved/greeting"), "hello\n")

    def test_each_mistake_has_its_exception(self) -> None:
        for call in ["read", "list", "get_info", "watch_dir"]:
            self.assertRaises(FileNotFoundException, getattr(self.files, call), "absent")
        self.assertRaises(FileNotFoundException, self.files.rename, "absent", "other")
        self.assertRaises(InvalidArgumentException, self.files.read, "/tmp")
        self.assertRaises(InvalidArgumentException, self.files.write, "/tmp", EVERY_BYTE * 32)
        self.assertRaises(InvalidArgumentException, self.files.read, "/proc/meminfo")
        self.sh("touch locked; chmod 0 locked")
        self.assertRaisesRegex(SandboxException, "(?i)permission", self.files.read, "locked")

    def test_a_watcher_reports_each_kind_of_change(self) -> None:
        self.files.make_dir("top/sub")
        watcher = self.files.watch_dir("top", recursive=True, include_entry=True)
        self.sh("cd top; echo >sub/f; chmod 600 sub/f; mv sub/f g; rm g; touch last")
        events: list[FilesystemEvent] = []

        def has_all() -> bool:
            events.extend(watcher.get_new_events())
            return any(it.name == "last" and it.entry for it in events)

        eventually(has_all)
        seen = {f"{it.type.value} {it.name}" for it in events}
        wanted = {"create sub/f", "write sub/f", "chmod sub/f", "rename sub/f", "remove g"}
        self.assertLessEqual(wanted, seen)
        watcher.stop()

    def test_a_signed_url_is_good_for_one_file_one_way_and_its_time(self) -> None:
        path = "a b+é.bin"
        up, down = self.sandbox.upload_url(path), self.sandbox.download_url(path, None, 600)
        http.post(up, files={"file": EVERY_BYTE}).raise_for_status()
        self.assertEqual(http.get(down).content, EVERY_BYTE)
        expired = self.sandbox.download_url(path, use_signature_expiration=-10)
        for url in [up, expired, down.replace(".bin", ".txt"), down.split("&signature")[0]]:
            self.assertEqual(http.get(url).status_code, 401, url)
        self.assertEqual(http.post(down, files={"file": b""}).status_code, 401)
