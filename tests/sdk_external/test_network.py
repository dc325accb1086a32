"""What reaches a sandbox, and what it reaches."""

import os
from typing import Any

import httpx
from common import CLOSED_PORT, GATEWAY, NETWORK_KEY, OPEN_PORT, SERVER, Case, http, succeeds
from e2b import ALL_TRAFFIC, Sandbox


def visit(sandbox: Sandbox, port: int = 8000, **headers: str) -> httpx.Response:
    """As if the port's name resolved to the gateway."""
    headers["Host"] = sandbox.get_host(port)
    return http.post(f"{GATEWAY}/mcp?a=b", headers=headers, content="sent")


def reaches(sandbox: Sandbox, port: str = OPEN_PORT) -> bool:
    return succeeds(sandbox, f"curl --fail --max-time 30 http://127.0.0.1:{port}")


class Network(Case):
    def serving(self, **options: Any) -> Sandbox:
        sandbox = self.create(**options)
        sandbox.files.write("server.py", SERVER)
        server = sandbox.commands.run("python3 server.py", background=True)
        self.assertIn("listening", next(iter(server))[0])
        return sandbox

    def test_a_port_has_an_origin_of_its_own(self) -> None:
        sandbox = self.serving()
        self.assertRegex(sandbox.get_host(8000), rf"^8000-{sandbox.sandbox_id}\.localhost:\d+$")
        seen = visit(sandbox).json()
        self.assertEqual((seen["path"], seen["body"]), ("/mcp?a=b", "sent"))
        self.assertEqual(visit(sandbox, 8001).status_code, 502)
        self.assertEqual(visit(self.create()).status_code, 502)

    def test_the_mcp_url_needs_the_key(self) -> None:
        host = httpx.URL(self.create().get_mcp_url()).netloc.decode()
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        headers = {"Host": host, "Accept": "application/json, text/event-stream"}
        self.assertEqual(http.post(f"{GATEWAY}/mcp", headers=headers, json=call).status_code, 401)
        headers["Authorization"] = f"Bearer {os.environ['E2B_API_KEY']}"
        self.assertIn(
            "read_text_file", http.post(f"{GATEWAY}/mcp", headers=headers, json=call).text
        )

    def test_a_private_port_needs_its_token_and_its_host_can_be_masked(self) -> None:
        network = {"allow_public_traffic": False, "mask_request_host": "localhost:${PORT}"}
        sandbox = self.serving(network=network)
        self.assertEqual(visit(sandbox).status_code, 403)
        token = {"e2b-traffic-access-token": sandbox.traffic_access_token or ""}
        headers = visit(sandbox, 8000, **token).json()["headers"]
        self.assertEqual(headers["host"], "localhost:8000")
        self.assertNotIn("e2b-traffic-access-token", headers)

    def test_a_create_narrows_its_keys_network_and_never_widens_it(self) -> None:
        def create(**options: Any) -> Sandbox:
            return self.create(api_key=NETWORK_KEY, **options)

        self.assertTrue(reaches(create()))
        self.assertFalse(reaches(create(allow_internet_access=False)))
        self.assertFalse(reaches(create(network={"deny_out": ["127.0.0.0/8"]})))
        only_loopback = {"deny_out": [ALL_TRAFFIC], "allow_out": ["127.0.0.1"]}
        narrowed = create(network=only_loopback)
        self.assertTrue(reaches(narrowed))
        self.assertFalse(reaches(narrowed, CLOSED_PORT))
        self.assertFalse(reaches(self.create(network=only_loopback)))

    def test_an_update_holds_at_once_and_after_a_pause(self) -> None:
        sandbox = self.create(api_key=NETWORK_KEY)
        self.assertTrue(reaches(sandbox))
        sandbox.update_network({"deny_out": [ALL_TRAFFIC]})
        self.assertFalse(reaches(sandbox))
        self.assertEqual((sandbox.get_info().network or {}).get("deny_out"), [ALL_TRAFFIC])
        sandbox.pause()
        self.assertFalse(reaches(sandbox.connect()))
        sandbox.update_network({})
        self.assertTrue(reaches(sandbox))
