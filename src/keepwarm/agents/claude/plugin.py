"""The plugin that a run gives Claude Code, and what is remembered of how its mod fared."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, Literal

from keepwarm.agents.base import Link
from keepwarm.store.files import state_folder, write_private

_SOURCE = Path(__file__).with_name("mod")
_SKILL = "skills/keepalive/SKILL.md"
_USAGE = "[status | hold DURATION | done | why | on | off | now | resume | reset | KEY=VALUE]"
_NOTES_A_TURN = '[ -z "$KEEPWARM_CLAUDE" ] || touch "$KEEPWARM_CLAUDE.turn" 2>/dev/null || true'


def own_folder() -> Path:
    return state_folder() / "claude"


def laid_out(way: Literal["direct", "routed", "hooks"]) -> Path:
    """A copy, since Claude Code writes into a mod's folder. Its resume command names it too.

    With `hooks`, the mod only notes that it loads, and a skill makes `/keepalive` a known command.
    """
    names = [
        ".claude-plugin/plugin.json",
        "hooks/keepwarm.js",
        *([_SKILL] if way == "hooks" else []),
    ]
    files = {name: (_SOURCE / name).read_text("utf-8") for name in names}
    files["hooks/way.js"] = f'export const WAY = "{way}";\n'
    stop = [{"hooks": [{"type": "command", "command": _NOTES_A_TURN, "async": True}]}]
    files["hooks/hooks.json"] = json.dumps({"modules": ["./keepwarm.js"], "hooks": {"Stop": stop}})
    folder = own_folder() / f"mod-{hashlib.sha256(repr(files).encode()).hexdigest()[:8]}"
    if not all((folder / name).exists() for name in files):
        for name, content in files.items():
            write_private(folder / name, content)
    os.utime(folder)  # One that goes unused is cleared away in time.
    return folder


def is_ours(folder: str) -> bool:
    return Path(folder).parent == own_folder()


def introduce(link: Link, direct: dict[str, Any] | None) -> dict[str, str]:
    """Tells the mod where keepwarm listens. Returns the variable by which it finds that out."""
    given = {
        "url": link.control_url("agent"),
        "headers": link.control_headers,
        "direct": direct,
        "loaded": f"{_link_file(link)}.loaded",
        "usage": _USAGE,
    }
    write_private(_link_file(link), json.dumps(given))
    return {"KEEPWARM_CLAUDE": str(_link_file(link))}


def failed_last_time() -> bool:
    return (own_folder() / "no-mods").exists()


def could_not_probe_last_time() -> bool:
    return (own_folder() / "no-capped-call").exists()


def note_what_was_missing(link: Link) -> None:
    """No version number says so, since mods can also be switched off from afar."""
    if (loaded := Path(f"{_link_file(link)}.loaded")).exists():
        _note("no-mods", False)
        _note("no-capped-call", loaded.read_text() == "cannot probe")
    elif Path(f"{_link_file(link)}.turn").exists():
        _note("no-mods", True)


def _note(name: str, is_so: bool) -> None:
    path = own_folder() / name
    path.touch() if is_so else path.unlink(missing_ok=True)


def _link_file(link: Link) -> Path:
    return link.scratch / "mod.json"
