"""Checks a bundle in memory. Nothing in it is extracted or run."""

import json
import re
import zipfile
import zlib
from collections import Counter
from dataclasses import dataclass
from importlib.metadata import version
from itertools import zip_longest
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from keepwarm.errors import KeepwarmError
from keepwarm.lab.bundle import MANIFEST, Ending, Manifest, call_folder, contents
from keepwarm.lab.experiments import experiment_for
from keepwarm.lab.protocol import FORMAT, MOST_CALLS, Protocol, sha256
from keepwarm.lab.record import Record, RecordedEvent, Response, Run
from keepwarm.lab.redact import holds_secret
from keepwarm.lab.result import LabResult
from keepwarm.text import printable

LARGEST_ARCHIVE = 32 * 2**20
LARGEST_FILE = 16 * 2**20
LARGEST_CONTENTS = 256 * 2**20
LARGEST_TEMPLATE = 2**19
MOST_FILES = 2000

_PLAIN_NAME = re.compile(r"(?:[\w-][\w.-]*/)*[\w.-]*", re.ASCII)
_CHART = re.compile(rb'<div class="chart".*?</div>\n?', re.DOTALL)
# Another version of keepwarm words its sentences and pages otherwise, from the same figures.
_WORDED_FILES = ("report.html", "check.py")
_WORDED_FIELDS = ("findings", "limits", "error")

T = TypeVar("T")


class Flaw(KeepwarmError):
    """A file that is not what it should be."""

    def __init__(self, name: str, what: str) -> None:
        super().__init__(f"{printable(name)}: {printable(what, 400)}")


@dataclass(frozen=True)
class Verification:
    problems: list[str]
    files: int = 0
    result: LabResult | None = None
    """Recomputed from the records."""
    wording_checked: bool = False


def verify(path: Path) -> Verification:
    try:
        bundle = _read(path)
        if problems := _against_manifest(bundle):
            return Verification(problems, len(bundle))
        run = _load(bundle)
        same_version = (run.protocol.keepwarm, run.protocol.format) == (version("keepwarm"), FORMAT)
        try:
            result = LabResult.of(run)
            expected = contents(result, charts=False)
        except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise Flaw("protocol.json", f"its records cannot be scored ({error!r})") from error
        problems = _against_records(bundle, expected, same_version)
    except Flaw as flaw:
        return Verification([str(flaw)])
    return Verification(problems, len(bundle), None if problems else result, same_version)


def _read(path: Path) -> dict[str, bytes]:
    name = path.name
    if path.stat().st_size > LARGEST_ARCHIVE:
        raise Flaw(name, f"larger than the {LARGEST_ARCHIVE >> 20} MB that a bundle may have")
    try:
        with zipfile.ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
            _check_listing(name, entries)
            bundle = {}
            for entry in entries:
                name = entry.filename
                with archive.open(entry) as file:
                    # With a size given, no more is unpacked than the listing admitted to.
                    bundle[name] = file.read(entry.file_size + 1)
            return bundle
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise Flaw(name, f"not readable as a ZIP ({error})") from error


def _check_listing(name: str, entries: list[zipfile.ZipInfo]) -> None:
    if len(entries) > MOST_FILES:
        raise Flaw(name, f"has more than the {MOST_FILES:,} files that a bundle may have")
    if sum(entry.file_size for entry in entries) > LARGEST_CONTENTS:
        raise Flaw(name, f"unpacks to more than {LARGEST_CONTENTS >> 20} MB")
    copies = Counter(entry.filename for entry in entries)
    for entry in entries:
        if not _PLAIN_NAME.fullmatch(entry.orig_filename):
            raise Flaw(entry.orig_filename, "not a plain relative name with forward slashes")
        if copies[entry.filename] > 1:
            raise Flaw(entry.filename, "appears more than once")
        if entry.file_size > LARGEST_FILE:
            raise Flaw(entry.filename, f"unpacks to more than {LARGEST_FILE >> 20} MB")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Flaw(entry.filename, "is neither stored nor deflated")


def _against_manifest(bundle: dict[str, bytes]) -> list[str]:
    if MANIFEST not in bundle:
        raise Flaw(MANIFEST, "missing from the top of the archive, so this is no lab bundle")
    found = _decode(bundle, MANIFEST, dict[str, Any]).get("format")
    if found not in range(1, FORMAT + 1):
        raise Flaw(MANIFEST, f"has format {found}, and this keepwarm reads up to {FORMAT}")
    listed = _decode(bundle, MANIFEST, Manifest).files
    flaws = [Flaw(name, "missing") for name in listed if name not in bundle]
    for name, data in bundle.items():
        if name not in listed:
            if name != MANIFEST:
                flaws.append(Flaw(name, "not in the manifest"))
        elif len(data) != listed[name].bytes:
            flaws.append(Flaw(name, f"has {len(data)} bytes, not {listed[name].bytes}"))
        elif sha256(data) != listed[name].sha256:
            flaws.append(Flaw(name, "its SHA-256 is not the manifest's"))
        elif holds_secret(data.decode(errors="replace"), key=""):
            flaws.append(Flaw(name, "holds what looks like a key"))
    return [str(flaw) for flaw in flaws]


def _load(bundle: dict[str, bytes]) -> Run:
    protocol = _decode(bundle, "protocol.json", Protocol)
    ending = _decode(bundle, "run.json", Ending)
    if sha256(bundle["protocol.json"]) != ending.protocol_sha256:
        raise Flaw("protocol.json", "its SHA-256 is not the one that run.json says was frozen")
    template = bundle.get("prefix-template.txt", b"")
    if sha256(template) != protocol.template_sha256 or len(template) > LARGEST_TEMPLATE:
        raise Flaw("prefix-template.txt", "not the template that the protocol froze")
    if len(bundle["protocol.json"]) > LARGEST_TEMPLATE:
        raise Flaw("protocol.json", "far larger than any protocol")
    experiment = experiment_for(protocol.design)
    if not 0 <= ending.calls <= min(experiment.most_calls, MOST_CALLS):
        raise Flaw("run.json", "counts more calls than the protocol allows")

    run = Run(protocol, template.decode(errors="replace"), ending.started_at, [], ending.stopped)
    for folder in map(call_folder, range(1, ending.calls + 1)):
        response = _decode(bundle, f"{folder}/response.json", Response)
        name = f"{folder}/events.jsonl"
        lines = _file(bundle, name).splitlines()
        run.records.append(
            Record(response, [_decode({name: line}, name, RecordedEvent) for line in lines])
        )
    steps = [record.response.step for record in run.records]
    if not experiment.allows(steps, complete=run.stopped is None):
        raise Flaw("run.json", "its calls are not those that the protocol prescribes")
    return run


def _file(bundle: dict[str, bytes], name: str) -> bytes:
    if name not in bundle:
        raise Flaw(name, "missing")
    return bundle[name]


def _decode(bundle: dict[str, bytes], name: str, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(_file(bundle, name), type=shape)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise Flaw(name, f"malformed ({error})") from error


def _against_records(
    bundle: dict[str, bytes], expected: dict[str, bytes], same_version: bool
) -> list[str]:
    extra = sorted(bundle.keys() - expected.keys() - {MANIFEST})
    flaws = [Flaw(name, "no part of this run") for name in extra]
    for name, wanted in expected.items():
        found = _file(bundle, name)
        if name == "report.html":
            found = _CHART.sub(b"", found)
        if found == wanted or (name in _WORDED_FILES and not same_version):
            continue
        if name in ("scores.json", "summary.json", "price.json", "run.json"):
            skipped = () if same_version else _WORDED_FIELDS
            what = _difference(_decode(bundle, name, object), json.loads(wanted), "", skipped)
        else:
            pairs = zip_longest(found.split(b"\n"), wanted.split(b"\n"))
            line = next(n for n, (one, other) in enumerate(pairs, 1) if one != other)
            what = f"line {line} is not what the protocol and the records give"
        if what:
            flaws.append(Flaw(name, what))
    return [str(flaw) for flaw in flaws]


def _difference(found: Any, wanted: Any, where: str, skipped: tuple[str, ...]) -> str | None:
    if isinstance(found, dict) and isinstance(wanted, dict) and found.keys() == wanted.keys():
        inner = [(f"{where}.{key}", key) for key in wanted if key not in skipped]
    elif isinstance(found, list) and isinstance(wanted, list) and len(found) == len(wanted):
        inner = [(f"{where}[{index}]", index) for index in range(len(wanted))]
    elif found == wanted:
        return None
    else:
        said, true = (printable(json.dumps(value), 80) for value in (found, wanted))
        return f"{where or 'it'} is {said}, but the records give {true}"
    differences = (_difference(found[key], wanted[key], at, skipped) for at, key in inner)
    return next(filter(None, differences), None)
