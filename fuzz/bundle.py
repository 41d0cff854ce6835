"""`lab verify` answers any archive with a verdict, never with an exception.

An input is an archive, or else a bundle's name and one of its files' on one line, then what that
file becomes. The hashes are made to fit, or no change would get past the manifest.
"""

import asyncio
import io
import json
import zipfile
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile

from keepwarm.lab.bundle import MANIFEST, contents
from keepwarm.lab.protocol import FORMAT, ControlDesign, LifetimeDesign, RenewalDesign, sha256
from keepwarm.lab.verify import Verification, verify
from tests.support.lab import run_simulated

LONGEST = 16_384
_DESIGNS = {
    "control": ControlDesign(),
    "lifetime": LifetimeDesign(max_calls=12),
    "renewal": RenewalDesign(300, 1),
}
_READ = ("protocol.json", "run.json", "calls/002/response.json", "calls/002/events.jsonl")


def seeds() -> list[bytes]:
    changes = [
        f"{experiment} {name}\n".encode() + _original(experiment)[name]
        for experiment in _DESIGNS
        for name in _READ
    ]
    small = _packed({"calls/001/request.json": b"{}"}, zipfile.ZIP_DEFLATED)
    return [*changes, b"control price.json\n" + _original("control")["price.json"], small]


def check(data: bytes) -> None:
    head, _, changed = data.partition(b"\n")
    experiment, _, name = head.decode("latin-1").partition(" ")
    if experiment not in _DESIGNS or name not in _original(experiment):
        _verified(data)
        return
    original = _original(experiment)
    files = original | {name: changed}
    frozen = (sha256(bundle["protocol.json"]).encode() for bundle in (original, files))
    files["run.json"] = files["run.json"].replace(*frozen)
    verification = _verified(_packed(files))
    assert files != original or not verification.problems


def _verified(archive: bytes) -> Verification:
    with NamedTemporaryFile() as file:
        file.write(archive)
        file.flush()
        verification = verify(Path(file.name))
    assert bool(verification.problems) == (verification.result is None)
    assert all(problem.isprintable() for problem in verification.problems)
    return verification


@cache
def _original(experiment: str) -> dict[str, bytes]:
    result, _ = asyncio.run(run_simulated(_DESIGNS[experiment]))
    return contents(result, charts=False)


def _packed(files: dict[str, bytes], compression: int = zipfile.ZIP_STORED) -> bytes:
    listed = {name: {"bytes": len(data), "sha256": sha256(data)} for name, data in files.items()}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", compression) as archive:
        archive.writestr(MANIFEST, json.dumps({"format": FORMAT, "files": listed}))
        for name, data in files.items():
            archive.writestr(name, data)
    return packed.getvalue()
