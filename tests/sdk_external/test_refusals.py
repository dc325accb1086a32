"""What isn't supported raises the SDK's own error."""

from typing import Any

import e2b
from common import SandboxCase
from e2b import (
    BuildException,
    BuildInfo,
    Secret,
    SecretException,
    Template,
    TemplateException,
    Volume,
    VolumeException,
)

SETTINGS: list[dict[str, Any]] = [
    {"cpu_count": 999},
    {"memory_mb": 129},
    {"mcp": {"duckduckgo": {}}},
    {"volume_mounts": {"/data": "volume"}},
    {"iam": {"tokens": {"a": {"audience": "b", "token_type": "JWT-SVID"}}}},
    {"lifecycle": {"on_timeout": {"action": "pause", "mode": "full"}}},
    {"network": {"https_ports": [8443]}},
]
NETWORKS: list[Any] = [
    {"rules": {"a.invalid": [{"transform": {"headers": {"a": "b"}}}]}},
    {"egress_proxy": {"address": "proxy.invalid:1080"}},
    {"dns_servers": ["127.0.0.1"]},
]


class Refusals(SandboxCase):
    def test_a_setting_that_cannot_be_honoured(self) -> None:
        for options in SETTINGS + [{"network": it} for it in NETWORKS]:
            with self.subTest(options), self.refused():
                self.create(**options)
        for network in NETWORKS:
            with self.subTest(network), self.refused():
                self.sandbox.update_network(network)
        with self.refused():
            self.sandbox.connect(on_resume={"memory_mb": 129})
        with self.refused("can't be false"):
            self.create(network={"expose_localhost_ports": False})
        with self.refused("no address"):
            self.create(network={"deny_out": ["10.0.0.0/99"]})

    def test_keeping_memory(self) -> None:
        with self.refused():
            self.sandbox.pause(mode="full")
        with self.refused():
            self.sandbox.create_snapshot(mode="full")
        self.assertTrue(self.sandbox.is_running())

    def test_any_user_but_user(self) -> None:
        calls: list[tuple[Any, list[Any]]] = [
            (self.commands.run, ["touch made"]),
            (self.sandbox.pty.create, [e2b.PtySize(24, 80)]),
            (self.files.write, ["made", ""]),
            (self.files.read, ["/etc/passwd"]),
            (self.files.make_dir, ["made"]),
            (self.files.exists, ["made"]),
            (self.files.watch_dir, ["/tmp"]),
        ]
        for call, arguments in calls:
            with self.subTest(call.__name__), self.refused('"root" is refused'):
                call(*arguments, user="root")
        self.assertFalse(self.files.exists("made"))
        with self.refused('"root" is refused'):
            self.sandbox.get_mcp_token()

    def test_building_and_managing_templates(self) -> None:
        recipe, build = Template().from_template("base"), BuildInfo("a", "b", "c", "d")
        for call in [
            lambda: Template.build(recipe, "new"),
            lambda: Template.build_in_background(recipe, "new"),
            lambda: Template.get_build_status(build),
            lambda: Template.exists("tiny"),
            lambda: Template.alias_exists("tiny"),
            lambda: Template.get_info("tiny"),
            lambda: Template.list().next_items(),
            lambda: Template.list_builds("tiny").next_items(),
            lambda: Template.assign_tags("tiny", "a"),
            lambda: Template.remove_tags("tiny", "a"),
            lambda: Template.get_tags("tiny"),
        ]:
            self.assertRaisesRegex((BuildException, TemplateException), "template add", call)
        self.assertFalse(Template.delete("tiny"))
        self.assertTrue(self.create("tiny").is_running())

    def test_volumes(self) -> None:
        self.assertRaisesRegex(VolumeException, "not supported", Volume.list)
        for call in ["create", "connect", "get_info", "destroy"]:
            self.assertRaisesRegex(VolumeException, "not supported", getattr(Volume, call), "a")

    def test_secrets(self) -> None:
        self.assertRaisesRegex(SecretException, "not supported", Secret.list().next_items)
        for call in ["create", "update"]:
            self.assertRaisesRegex(SecretException, "not supp", getattr(Secret, call), "a", "b")
        for call in ["get_info", "exists", "destroy"]:
            self.assertRaisesRegex(SecretException, "not supp", getattr(Secret, call), "a")
