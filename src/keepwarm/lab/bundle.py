"""The evidence of a run, as a ZIP."""

import csv
import io
import os
import tempfile
import zipfile
from importlib.resources import files
from pathlib import Path

import msgspec

from keepwarm.errors import KeepwarmError, UsageError
from keepwarm.lab.protocol import FORMAT, Frozen, pretty, sha256
from keepwarm.lab.redact import holds_secret
from keepwarm.lab.report import page
from keepwarm.lab.result import LabResult
from keepwarm.money import exact_usd
from keepwarm.providers.bills import TokenCosts
from keepwarm.store.files import replace

MANIFEST = "manifest.json"


class Ending(Frozen, frozen=True):
    """`run.json`: how the run went, which its calls alone cannot tell."""

    protocol_sha256: str
    started_at: str
    calls: int
    complete: bool
    stopped: str | None


class Listed(Frozen, frozen=True):
    bytes: int
    sha256: str


class Manifest(Frozen, frozen=True):
    format: int
    files: dict[str, Listed]


def call_folder(number: int) -> str:
    return f"calls/{number:03}"


def contents(result: LabResult, *, charts: bool = True) -> dict[str, bytes]:
    """Every file but the manifest."""
    run, protocol, summary = result.run, result.run.protocol, result.as_json()
    calls = summary.pop("calls")
    ending = Ending(protocol.sha256, run.started_at, len(calls), not run.stopped, run.stopped)
    bundle = {
        "protocol.json": pretty(protocol),
        "prefix-template.txt": run.template.encode(),
        "price.json": pretty(protocol.price),
        "run.json": pretty(ending),
    }
    for number, record in enumerate(run.records, 1):
        folder = call_folder(number)
        bundle[f"{folder}/request.json"] = protocol.body_for(record.response.step, run.template)
        bundle[f"{folder}/response.json"] = pretty(record.response)
        bundle[f"{folder}/events.jsonl"] = msgspec.json.Encoder().encode_lines(record.events)
    return bundle | {
        "scores.json": pretty(calls),
        "ledger.csv": _ledger(result),
        "summary.json": pretty(summary),
        "report.html": page(result, charts=charts).encode(),
        "check.py": files(__package__).joinpath("check.py").read_bytes(),
    }


def check_destination(path: Path) -> None:
    """Before any money is spent on evidence that could not be kept."""
    if path.exists():
        raise UsageError(f"{path} exists, and evidence is never overwritten; choose another --out")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise UsageError(f"cannot write in {path.parent}: {error.strerror}") from error


def write(result: LabResult, path: Path, key: str) -> str:
    """Returns the bundle's SHA-256."""
    bundle = contents(result)
    for name, data in bundle.items():
        if holds_secret(data.decode(), key):
            raise KeepwarmError(f"no bundle was written: {name} holds what looks like a key")
    listed = {name: Listed(len(data), sha256(data)) for name, data in bundle.items()}
    bundle[MANIFEST] = pretty(Manifest(FORMAT, listed))

    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in bundle.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        unfinished.write_bytes(packed.getvalue())
        replace(unfinished, path)
    finally:
        unfinished.unlink(missing_ok=True)
    return sha256(packed.getvalue())


def _ledger(result: LabResult) -> bytes:
    """Numbers only, so that a spreadsheet finds nothing to run. An unknown cost is left empty."""
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    tokens = ("prompt_tokens", "cached_tokens", "written_tokens", "completion_tokens")
    rows.writerow(
        ["call", *tokens, *(f"{part}_usd" for part in (*TokenCosts._fields, "cost", "total"))]
    )
    total = 0
    for call in result.scores:
        total += call.cost or 0
        amounts = [*map(exact_usd, (*call.bill, call.bill.total, total))] if call.bill else [""] * 6
        rows.writerow([call.number, *(getattr(call, name) for name in tokens), *amounts])
    return text.getvalue().encode()
