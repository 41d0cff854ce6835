import asyncio
import hashlib
import json
import subprocess
import sys
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepwarm.errors import KeepwarmError
from keepwarm.lab import bundle
from keepwarm.lab.plan import Choices
from keepwarm.lab.protocol import FORMAT, ControlDesign, LifetimeDesign, RenewalDesign
from keepwarm.lab.verify import verify
from keepwarm.simulator import Fault
from tests.support.lab import delta, run_at, run_simulated, scripted, stream
from tests.support.systems import windows_lacks

KEY = "made-up-0123456789"
EVENTS = "calls/002/events.jsonl"


def unpacked(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def packed(path, files, *, rehash=False):
    if rehash:
        listed = {
            name: {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
            for name, data in files.items()
            if name != "manifest.json"
        }
        files = {**files, "manifest.json": json.dumps({"format": FORMAT, "files": listed})}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


def standalone_check(files, folder):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    # Without site-packages, so that it cannot lean on keepwarm.
    command = [sys.executable, "-I", "-S", folder / "check.py"]
    return subprocess.run(command, capture_output=True, text=True)


def everything_in(result):
    return b"\n".join(bundle.contents(result, charts=False).values()).decode()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "control.zip"
    result, received = asyncio.run(run_simulated(ControlDesign()))
    bundle.write(result, path, KEY)
    return path, received


@pytest.fixture
def files(original):
    return unpacked(original[0])


def test_a_bundle_verifies_and_holds_the_requests_as_sent(original, files):
    path, received = original
    assert verify(path).problems == []
    assert [files[f"calls/00{n}/request.json"] for n in range(1, 5)] == [c.body for c in received]
    assert files["report.html"].count(b'<div class="chart"') == 2
    assert b"<script" not in files["report.html"]


@pytest.mark.parametrize(
    ("design", "options"),
    [
        (LifetimeDesign(max_calls=40), {"miss_rate": 0.1}),
        (RenewalDesign(300, 5), {"style": "anthropic", "where": {"model": "claude-sonnet-5"}}),
        (ControlDesign(2), {"style": "openai", "where": {"model": "gpt-6.2-sol"}}),
        (ControlDesign(), {"faults": ["html", "cut", "ok", "401"]}),
        (LifetimeDesign(), {"faults": ["401"]}),
    ],
)
async def test_every_kind_of_run_passes_both_checkers(design, options, tmp_path):
    result, _ = await run_simulated(design, Choices(), **options)
    bundle.write(result, tmp_path / "b.zip", KEY)
    checked = standalone_check(unpacked(tmp_path / "b.zip"), tmp_path)
    verified = verify(tmp_path / "b.zip")

    assert verified.problems == []
    assert verified.result.as_json() == result.as_json()
    assert float(checked.stdout.split("$")[1].strip(".\n")) == result.as_json()["total_cost_usd"]


def test_the_standalone_check_notices_a_changed_file_and_a_changed_cost(files, tmp_path):
    files[EVENTS] = files[EVENTS].replace(b":768", b":512")
    changed = standalone_check(files, tmp_path)
    rehashed = standalone_check(unpacked(packed(tmp_path / "b.zip", files, rehash=True)), tmp_path)

    assert (changed.returncode, rehashed.returncode) == (1, 1)
    assert EVENTS in changed.stdout
    assert "call 2 should cost" in rehashed.stdout


def test_a_change_to_any_file_is_named(files, tmp_path):
    for name, data in files.items():
        without = {other: content for other, content in files.items() if other != name}
        for variant in (without, {**files, name: b"!" + data[1:]}, {**files, name: data + b"x"}):
            [problem] = verify(packed(tmp_path / "b.zip", variant)).problems
            assert problem.startswith(f"{name}: ")


@pytest.mark.parametrize("rehash", [False, True])
def test_an_extra_file_is_named(files, tmp_path, rehash):
    path = packed(tmp_path / "b.zip", {**files, "notes.txt": b"x"}, rehash=rehash)
    assert verify(path).problems[0].startswith("notes.txt: ")


@pytest.mark.parametrize(
    ("name", "old", "new", "named"),
    [
        ("summary.json", b'"exact_answers": 4', b'"exact_answers": 3', ".exact_answers is 3"),
        ("summary.json", b"Yes: the", b"No: the", "summary.json: .findings[0]"),
        (
            "scores.json",
            b'd_tokens": 768',
            b'd_tokens": 931',
            "scores.json: [1].cached_tokens is 931",
        ),
        ("ledger.csv", b"0.003183", b"0.000183", "ledger.csv: line 2"),
        ("price.json", b'"15"', b'"1"', "price.json"),
        ("report.html", b"4 of 4", b"5 of 4", "report.html"),
        ("check.py", b"return 1", b"return 0", "check.py"),
        ("protocol.json", b'"output_cap": 96', b'"output_cap": 97', "protocol.json"),
        ("prefix-template.txt", b"dog", b"hog", "prefix-template.txt"),
        ("calls/003/request.json", b"BRAVO", b"ALPHA", "calls/003/request.json"),
        (EVENTS, b":768", b":512", "scores.json: [1]"),
        (EVENTS, b"chat.completion", b"sk-" + b"a" * 30, "looks like a key"),
        (EVENTS, b'{"at_ms"', b'{"at"', f"{EVENTS}: malformed"),
        ("run.json", b'"calls": 4', b'"calls": 3', "run.json: its calls are not"),
    ],
)
def test_a_forgery_with_a_fresh_manifest_is_caught(files, tmp_path, name, old, new, named):
    assert old in files[name]
    files[name] = files[name].replace(old, new)
    assert named in verify(packed(tmp_path / "b.zip", files, rehash=True)).problems[0]


def test_another_versions_wording_may_differ_but_not_its_figures(files, tmp_path, monkeypatch):
    monkeypatch.setattr("keepwarm.lab.verify.version", lambda _: "99")
    files["report.html"] = b"<p>Another look."
    files["summary.json"] = files["summary.json"].replace(b"was reused", b"was read again")
    checked = verify(packed(tmp_path / "b.zip", files, rehash=True))
    assert (checked.problems, checked.wording_checked) == ([], False)

    files["summary.json"] = files["summary.json"].replace(b'"rounds": 1', b'"rounds": 2')
    assert verify(packed(tmp_path / "b.zip", files, rehash=True)).problems


@pytest.mark.parametrize(
    ("contents", "why"),
    [
        (lambda: {"../up.txt": b""}, "not a plain relative name"),
        pytest.param(
            lambda: {"calls\\001": b""},
            "not a plain relative name",
            marks=windows_lacks("a zipfile that writes a backslash"),
        ),
        (lambda: {"big": bytes(17 * 2**20)}, "big: unpacks to more than 16 MB"),
        (lambda: {str(n): b"" for n in range(2001)}, "more than the 2,000 files"),
        (lambda: {"manifest.json": b'{"format": 99}'}, "has format 99"),
        (lambda: {"manifest.json": b'{"a":' * 100_000}, "manifest.json: malformed"),
    ],
)
def test_a_malformed_or_oversized_archive_is_refused(tmp_path, contents, why):
    assert why in verify(packed(tmp_path / "b.zip", contents())).problems[0]
    assert [path.name for path in tmp_path.iterdir()] == ["b.zip"]


def test_a_file_that_appears_twice_is_refused(files, tmp_path):
    path = packed(tmp_path / "b.zip", files)
    with zipfile.ZipFile(path, "a") as archive, pytest.warns(UserWarning, match="Duplicate"):
        archive.writestr("summary.json", files["summary.json"])
    assert verify(path).problems == ["summary.json: appears more than once"]


@given(place=st.floats(0, 0.999), flip=st.integers(1, 255), cut=st.booleans())
def test_a_damaged_archive_never_crashes_or_changes_the_result(original, place, flip, cut):
    path = original[0]
    data = bytearray(path.read_bytes())
    at = int(len(data) * (1 - place / 8)) - 1  # The ZIP's own structure is at its end.
    data[at] ^= flip
    damaged = path.with_name("damaged.zip")
    damaged.write_bytes(data[:at] if cut else data)

    checked = verify(damaged)
    assert checked.problems or checked.result.as_json()["pattern"] == ["miss", "hit"] * 2


@pytest.mark.parametrize("dialect", ["chat", "messages", "responses"])
async def test_reasoning_is_removed_and_its_counts_are_kept(dialect):
    result, received = await run_simulated(ControlDesign(), where={"dialect": dialect})
    assert b"me m" in received[0].sent
    assert "me m" not in everything_in(result)
    assert result.scores[0].reasoning_chars == 84


async def test_reasoning_is_removed_from_think_tags_and_broken_events():
    pieces = ["<thi", "nk>private", " musing</th", "ink>CACHE-", "ANSWER-4821"]
    usage = {"usage": {"prompt_tokens": 900, "completion_tokens": 9}}
    body = stream(*(delta(content=p) for p in pieces), b'{"reasoning": "private', usage)
    async with scripted([body] * 4) as url:
        result = await run_at(url, ControlDesign())

    assert "private" not in everything_in(result)
    assert (result.scores[0].exact_answer, result.scores[0].reasoning_chars) == (True, 29)


async def test_a_key_that_the_provider_echoes_is_redacted_and_its_words_stay_text(monkeypatch):
    monkeypatch.setenv("KEEPWARM_API_KEY", KEY)
    said = f"<b>Bad key {KEY} of org-{'a1' * 16}, or sk-{'Z' * 40}</b>"
    result, received = await run_simulated(
        ControlDesign(), faults=[Fault(status=401, message=said)]
    )
    page = bundle.contents(result, charts=False)["report.html"].decode()

    assert received[0].key == KEY
    assert not any(secret in everything_in(result) for secret in (KEY, "a1a1a1a1", "ZZZZ"))
    assert "&lt;b&gt;Bad key [redacted]" in page


async def test_no_bundle_is_written_if_a_key_slipped_through(tmp_path):
    result, _ = await run_simulated(ControlDesign(), faults=["401"])
    result.run.stopped = KEY
    with pytest.raises(KeepwarmError, match=r"run\.json holds what looks like a key"):
        bundle.write(result, tmp_path / "b.zip", KEY)
    assert list(tmp_path.iterdir()) == []


def test_an_entry_without_a_name_is_refused(files, tmp_path):
    path = packed(tmp_path / "b.zip", files)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("#", b"")
    start, _, end = path.read_bytes().rpartition(b"#")
    path.write_bytes(start + b"\0" + end)  # zipfile ends a name at its first zero byte.
    assert "not a plain relative name" in verify(path).problems[0]
