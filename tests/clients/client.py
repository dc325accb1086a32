"""Makes calls with the official Python client: MODE CALLS COMMAND [ARG...].

CALLS is a JSON list of [tool, arguments]. Prints the protocol version, the tools and the results.
"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters


async def main() -> None:
    mode, calls, command, *args = sys.argv[1:]
    server = StdioServerParameters(command=command, args=args, env=dict(os.environ))
    async with Client(server, mode=mode) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        results = []
        for name, arguments in json.loads(calls):
            result = await client.call_tool(name, arguments)
            results.append(result.model_dump(mode="json", by_alias=True))
        report = {"version": client.protocol_version, "tools": tools, "results": results}
    print(json.dumps(report))


asyncio.run(main())
