"""The official Python client, on a token or through OAuth: URL MODE (token|invite) SECRET."""

import asyncio
import json
import sys

import httpx2
from mcp import Client
from mcp.client.oauth import BearerAuth, BrowserAuth

url, mode, kind, secret = sys.argv[1:]
visits: list[asyncio.Task[None]] = []


async def consent(start: str) -> None:
    async with httpx2.AsyncClient(follow_redirects=True, timeout=60) as browser:
        page = (await browser.get(start)).raise_for_status()
        (await browser.post(page.url, data={"invite": secret})).raise_for_status()


async def open_url(start: str) -> None:
    visits.append(asyncio.create_task(consent(start)))


async def main() -> None:
    auth = BearerAuth(secret) if kind == "token" else BrowserAuth("Python", open_url=open_url)
    async with Client(url, auth=auth, mode=mode) as client:
        await client.list_tools()
        await client.call_tool("write_file", {"path": "note", "content": f"{kind} é"})
        result = await client.call_tool("exec", {"command": "cat note"})
        print(json.dumps({"version": client.protocol_version, "result": result.structured_content}))
    await asyncio.gather(*visits)


asyncio.run(main())
