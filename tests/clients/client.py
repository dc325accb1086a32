"""Makes calls with the official Python client: MODE CALLS COMMAND [ARG...].

CALLS is a JSON list of [tool, arguments]. Prints the protocol version, the tools, the results,
and the questions of each dialog, which it accepts as they stand.
"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters
from mcp.types import ElicitRequestParams, ElicitResult


async def main() -> None:
    mode, calls, command, *args = sys.argv[1:]
    server = StdioServerParameters(command=command, args=args, env=dict(os.environ))
    questions: list[str] = []

    async def accept(context: object, params: ElicitRequestParams) -> ElicitResult:
        questions.append(params.message)
        return ElicitResult(action="accept", content={"allow": True})

    async with Client(server, mode=mode, elicitation_callback=accept) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        results = []
        for name, arguments in json.loads(calls):
            result = await client.call_tool(name, arguments)
            results.append(result.model_dump(mode="json", by_alias=True))
        report = {"version": client.protocol_version, "tools": tools, "results": results}
    print(json.dumps({**report, "questions": questions}))


asyncio.run(main())
