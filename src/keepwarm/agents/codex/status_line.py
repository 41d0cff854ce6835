"""Codex takes a status line only from an MCP server, so this is the smallest such server.

python -m keepwarm.agents.codex.status_line REGISTRY_FILE
"""

import json
import sys
from pathlib import Path
from typing import Any

from keepwarm.control.hook import ask

TOOL = "line"
_URI = "ui://keepwarm/line"
_ANSWERS: dict[str, Any] = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}, "resources": {}},
        "serverInfo": {"name": "keepwarm", "version": "1"},
    },
    "tools/list": {
        "tools": [
            {
                "name": TOOL,
                "inputSchema": {"type": "object"},
                "_meta": {
                    "openai/ui": {"entrypoints": [{"type": "statusline", "resourceUri": _URI}]},
                    "ui": {"visibility": ["app"]},  # The model is not shown it.
                },
            }
        ]
    },
    "resources/list": {"resources": []},
    "resources/templates/list": {"resourceTemplates": []},
}


def _footer(registry_file: str, parameters: dict[str, Any]) -> dict[str, Any]:
    state = parameters.get("_meta", {}).get("com.openai/codex-statusline-state", {})
    thread = state.get("thread", {})
    model, folder = thread.get("model", {}), thread.get("workspace", {}).get("cwd", "")
    name = model.get("display_name", "")
    answer = ask(registry_file, "agent/line", {"session_id": thread.get("id"), "model": name})
    # This takes the place of Codex's own footer, so what that showed comes first.
    parts = (
        f"{name} {model.get('reasoning_level', 'default')}",
        Path(folder).name,
        answer.get("line"),
    )
    tree = {"type": "text", "children": [" · ".join(filter(None, parts))]}
    return {"contents": [{"uri": _URI, "mimeType": "application/json", "text": json.dumps(tree)}]}


def main(registry_file: str) -> None:
    for request in map(json.loads, sys.stdin.buffer):
        if "id" in request:
            result = _ANSWERS.get(request.get("method"), {})
            if request.get("method") == "resources/read":
                result = _footer(registry_file, request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
