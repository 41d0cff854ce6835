"""The lab against a real prefix cache."""

import json

import pytest


@pytest.mark.parametrize("dialect", ["chat", "messages", "responses"])
def test_the_control_gives_miss_hit_miss_hit_and_its_bundle_verifies(
    sandbox, llama_server, dialect
):
    flags = ["--url", llama_server(), "--model", "smol", "--dialect", dialect, "--yes", "--json"]
    if dialect != "chat":  # One run at the full size is enough, at seconds for each miss.
        flags += ["--prefix-tokens", "300", "--max-tokens", "8", "--pause", "0"]
    summary = json.loads(sandbox.run("keepwarm", "lab", "control", *flags, "--out", "b.zip").stdout)

    assert summary["pattern"] == ["miss", "hit", "miss", "hit"]
    assert all(call["done"] and not call["parse_errors"] for call in summary["calls"])
    if dialect == "chat":
        assert summary["calls"][0]["prompt_tokens"] == pytest.approx(940, rel=0.1)
    assert "Verified" in sandbox.run("keepwarm", "lab", "verify", "b.zip").stdout
