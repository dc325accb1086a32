"""A stand-in MCP server on Streamable HTTP. Its one tool runs `script` in a shell."""

import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOOLS = [
    {"name": "look", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "eval", "inputSchema": {"type": "object"}},
]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.headers["authorization"] != "Bearer " + os.environ["PLAYGROUND_WORKER_TOKEN"]:
            return self.send_error(401)
        script = request.get("params", {}).get("arguments", {}).get("script", "")
        result = {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": sys.argv[1], "version": "1"},
            "tools": TOOLS,
        }
        if request["method"] == "tools/call":
            result = {"content": [{"type": "text", "text": subprocess.getoutput(script)}]}
        answer = {"jsonrpc": "2.0", "id": request.get("id"), "result": result}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer, indent=1).encode())


print("stdout is no part of the protocol", flush=True)
ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
