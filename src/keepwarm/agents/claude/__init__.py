"""Claude Code: a mod reports from inside it, and with a key its requests also take the proxy.

`way.py` chooses. Where mods do not load, hooks and a status line in `--settings` stand in.
"""

import json
import os
import shlex
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from keepwarm.agents.base import Agent, Invocation, Link, ModelChoice, loopback_exemption
from keepwarm.agents.claude import plugin, settings
from keepwarm.agents.claude.settings import flag_settings, variables_in_force
from keepwarm.agents.claude.way import choose_way
from keepwarm.agents.configuration import find_flag, last_option, merged, table, take_option, text
from keepwarm.agents.problem import Problem
from keepwarm.control.network import ALL, HTTP, HTTPS, Network
from keepwarm.control.spec import Route
from keepwarm.engine.protocol import Signal
from keepwarm.store.files import make_private_folder, write_private
from keepwarm.store.settings import load_settings

SUBCOMMANDS = {
    *("accept-program", "agents", "attach", "auth", "auto-mode", "config", "doctor", "gateway"),
    *("import", "install", "kill", "logs", "mcp", "plugin", "plugins", "purge", "remote-control"),
    *("respawn", "rm", "setup-token", "stop", "ultrareview", "update", "upgrade"),
}
RUNS_ELSEWHERE = ("--bg", "--background", "--cloud", "--desktop", "--environment", "--tmux")
HOOKS = {
    ("UserPromptSubmit", ""): "agent/prompt",
    ("Stop", ""): f"signal/{Signal.SETTLED}",
    ("StopFailure", ""): f"signal/{Signal.SETTLED}",
    ("Notification", "idle_prompt"): f"signal/{Signal.SETTLED}",  # An interrupted turn has no Stop.
    ("SubagentStop", ""): f"signal/{Signal.SUBAGENT_ENDED}",
    ("SessionEnd", ""): f"signal/{Signal.EXITED}",
}
"""None is for a compaction: Claude Code would tell the model that it had run."""
HOOK_TIMEOUT_S = 2
_PROMPT_TIMEOUT_S = 15
"""`/keepalive now` waits for its probe, and a hook that times out lets the prompt through."""
_SAYS_PURPOSES = "CLAUDE_CODE_GATEWAY_HINT_HEADERS"
"""With this it tells a turn from a suggestion, a recap or a compaction, in a header."""
_RESUMABLE_S = 90 * 86_400
_ALIASES = {"opus": "claude-opus-5-6", "sonnet": "claude-sonnet-5-6", "haiku": "claude-haiku-5-5"}
"""For `doctor` alone. What an alias means moves with Claude Code's version."""


class ClaudeCode(Agent):
    name = "claude"
    routed_by = "--settings"
    why_no_requests = "If you did send a prompt, `keepwarm doctor` says what is missing."

    def talks_to_a_model(self, typed: Invocation) -> bool:
        arguments = typed.command[1:]
        asks_for_help = find_flag(arguments, "-h", "--help", "-v", "--version")
        return not asks_for_help and SUBCOMMANDS.isdisjoint(arguments[:1])

    def routes(self, typed: Invocation, chosen: Sequence[Route]) -> list[Route]:
        if flag := find_flag(typed.command[1:], *RUNS_ELSEWHERE):
            raise Problem(f"with {flag}, the session would outlive its proxy", "leave it out")
        if choose_way(typed, chosen).direct:
            return []
        settings.check_that_it_can_be_routed(typed)
        return settings.upstreams(typed, chosen)

    def way(self, typed: Invocation) -> tuple[str, Sequence[str]]:
        way = choose_way(typed, [])
        return (
            f"{'goes direct' if way.direct else super().way(typed)[0]}, since {way.why}",
            way.lacks,
        )

    def model_choice(self, typed: Invocation, routes: Sequence[Route]) -> ModelChoice:
        variables = variables_in_force(typed)
        named = text(variables, "ANTHROPIC_MODEL") or str(settings.setting(typed, "model") or "")
        alias = named.removesuffix("[1m]") or "opus"
        pinned = text(variables, f"ANTHROPIC_DEFAULT_{alias.upper()}_MODEL")
        model = pinned or _ALIASES.get(alias, named)
        way, is_login = choose_way(typed, []), settings.uses_a_login(typed)
        return ModelChoice(
            model,
            (routes or settings.upstreams(typed, []))[0],
            plan_login=is_login and not way.direct,
            obstacle=way.obstacle,
            only_held=is_login and way.direct,
        )

    def network(self, typed: Invocation) -> Network:
        return Network.read(
            variables_in_force(typed), https=HTTPS + HTTP + ALL, http=HTTPS + HTTP + ALL
        )

    def can_probe_itself(self) -> bool:
        return not plugin.could_not_probe_last_time()

    def behind(self, typed: Invocation, link: Link) -> Invocation:
        program, *arguments = typed.command
        way, is_login = choose_way(typed, link.spec.routes), settings.uses_a_login(typed)
        variables, theirs = variables_in_force(typed), flag_settings(arguments)
        moved, direct = loopback_exemption(variables), None
        if way.direct:
            route = settings.upstreams(typed, [])[0]
            known = {"name": route.name, "url": route.url, "provider": route.provider}
            direct = {"route": known, "login": is_login}
            moved = {} if way.is_forbidden else moved
        else:
            moved |= settings.moved_variables(typed, link)
            moved |= {} if _SAYS_PURPOSES in variables else {_SAYS_PURPOSES: "1"}
        # The variables go in the settings too, where the user's would win over the shell.
        ours: dict[str, Any] = {"env": moved} if moved else {}
        if needs_hooks := bool(way.no_mods) and not way.direct:
            ours["hooks"] = _hooks(table(theirs, "hooks"), link)
            ours["statusLine"] = _status_line(table(settings.setting(typed, "statusLine")), link)
        probes = load_settings(link.spec.overrides).enabled and not (is_login or way.obstacle)
        compacts = settings.setting(typed, "idleCompaction")
        if probes and compacts is None:
            # It compacts once it takes the cache for expired, which wastes what probes kept warm.
            ours["idleCompaction"] = compacts = False
        if direct:
            direct["compacts_when_idle"] = compacts is not False

        options = []
        folders, others = take_option(arguments, "--plugin-dir")
        if not way.is_forbidden:
            mod = plugin.laid_out("hooks" if needs_hooks else "direct" if direct else "routed")
            options += ["--plugin-dir", str(mod)]
        if any(map(plugin.is_ours, folders)):  # The resume command that it prints has an older one.
            options += [f"--plugin-dir={one}" for one in folders if not plugin.is_ours(one)]
            arguments = others
        if ours:
            lent = _lend(json.dumps(merged(theirs, ours)), link, may_hold_a_key=bool(theirs))
            options += ["--settings", str(lent)]
            arguments = take_option(arguments, "--settings")[1]
        return typed.routed(moved | plugin.introduce(link, direct), [program, *options, *arguments])

    def afterwards(self, typed: Invocation, link: Link) -> None:
        """The resume command that Claude Code prints names our file, so that name stays.

        Settings that were given as text are not kept, so that command then asks for them again.
        """
        plugin.note_what_was_missing(link)
        path, given = _settings_file(link), last_option(typed.command[1:], "--settings")
        if path.is_symlink():
            path.unlink()
            if given is None:
                write_private(path, "{}")
            elif not given.lstrip().startswith("{"):
                path.symlink_to(Path(given).resolve())
        for old in (*path.parent.glob("*.json"), *path.parent.glob("mod-*")):
            with suppress(OSError):
                if old.lstat().st_mtime < time.time() - _RESUMABLE_S:
                    shutil.rmtree(old) if old.name.startswith("mod-") else old.unlink()


def _settings_file(link: Link) -> Path:
    return plugin.own_folder() / f"{link.spec.name}.json"


def _lend(content: str, link: Link, *, may_hold_a_key: bool) -> Path:
    """A name for the settings. A key stays in memory, so that it is gone however the run ends.

    Others go in a file, since Claude Code 2.1.270 does not start with settings in memory.
    """
    if may_hold_a_key and hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir():
        os.write(descriptor := os.memfd_create("settings"), content.encode())
        passing = Path(f"/proc/{os.getpid()}/fd/{descriptor}")
    else:
        write_private(passing := link.scratch / "settings.json", content)
    make_private_folder(plugin.own_folder())
    _settings_file(link).unlink(missing_ok=True)
    _settings_file(link).symlink_to(passing)
    return _settings_file(link)


def _status_line(theirs: dict[str, Any], link: Link) -> dict[str, Any]:
    after = ["--after", command] if (command := text(theirs, "command")) else []
    line = shlex.join(link.hook(*after, "line"))
    # The user's own command runs each time too, and may be slow.
    return {"refreshInterval": 5 if after else 1, **theirs, "type": "command", "command": line}


def _hooks(theirs: dict[str, Any], link: Link) -> dict[str, Any]:
    """Claude Code itself adds the hooks of its other settings files."""
    hooks = {}
    for (event, matcher), path in HOOKS.items():
        timeout_s = _PROMPT_TIMEOUT_S if event == "UserPromptSubmit" else HOOK_TIMEOUT_S
        post = {"type": "http", "url": link.control_url(path), "headers": link.control_headers}
        earlier = theirs[event] if isinstance(theirs.get(event), list) else []
        hooks[event] = [*earlier, {"matcher": matcher, "hooks": [post | {"timeout": timeout_s}]}]
    return hooks


AGENT = ClaudeCode()
