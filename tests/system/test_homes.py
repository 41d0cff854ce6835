"""A home on a network, a file that is open elsewhere, and a SQLite that is too old."""

import json
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from keepwarm.control import registry
from keepwarm.store import files
from keepwarm.system.folders import is_on_a_network
from tests.support.ledger import call, keepwarm, record, reported
from tests.support.systems import KEEPWARM, windows_lacks


def journal():
    with closing(sqlite3.connect(files.ledger_file())) as db:
        return db.execute("PRAGMA journal_mode").fetchone()[0]


@windows_lacks("a table of mounts")
@pytest.mark.parametrize(
    ("kind", "is_shared"),
    [("nfs4", True), ("smbfs", True), ("fuse.sshfs", True), ("apfs", False), ("fuseblk", False)],
)
def test_the_nearest_mount_says_whether_a_folder_is_shared(tmp_path, monkeypatch, kind, is_shared):
    kinds = {"/": "nfs", str(tmp_path.resolve() / "ann"): kind, str(tmp_path.resolve()): "ext4"}
    mounts = [SimpleNamespace(mountpoint=at, fstype=kind) for at, kind in kinds.items()]
    monkeypatch.setattr("psutil.disk_partitions", lambda **_: mounts)
    assert is_on_a_network(tmp_path / "ann/ledger.db") == is_shared
    assert not is_on_a_network(tmp_path / "anna/ledger.db")


def test_a_ledger_leaves_wal_once_any_machine_reaches_it_over_a_network(monkeypatch):
    for is_remote, expected in (False, "wal"), (True, "delete"), (False, "delete"):
        monkeypatch.setattr("keepwarm.store.database.is_on_a_network", lambda _, so=is_remote: so)
        record(call())
        assert journal() == expected
    assert reported()["requests"] == 3


def register(name, machine, monkeypatch, **changes):
    with monkeypatch.context() as there:
        there.setattr("socket.gethostname", lambda: machine)
        registry.register(name, registry.Address(os.getpid(), "127.0.0.1", 9, name))
    path = registry.file_of(name)
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_another_machines_proxy_is_neither_called_nor_forgotten(monkeypatch):
    unused = 2**22 + 4
    register("renamed", "this-laptop-at-home", monkeypatch)
    register("far", "other", monkeypatch, pid=unused)
    register("same-pid", "other", monkeypatch, started=1.0)
    register("dead", "here", monkeypatch, pid=unused)
    monkeypatch.setattr("socket.gethostname", lambda: "here")
    assert [address.token for address in registry.running_proxies()] == ["renamed"]
    left = {path.stem for path in registry.file_of("far").parent.iterdir()}
    assert left == {"renamed", "far", "same-pid"}


def test_a_setting_is_stored_while_another_program_reads_the_file():
    keepwarm("on")
    with files.settings_file().open() as reader:
        threading.Timer(0.3, reader.close).start()
        assert keepwarm("set", "cap=2").exit_code == 0
    assert "cap" in files.settings_file().read_text()


@pytest.mark.parametrize("words", ["report", "status", "on", "run", "serve"])
def test_a_sqlite_that_is_too_old_is_named(tmp_path, monkeypatch, words):
    record(call())
    old = "import sqlite3; sqlite3.sqlite_version_info, sqlite3.sqlite_version = (3, 31), '3.31'"
    (tmp_path / "sitecustomize.py").write_text(old)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    more = {"run": ["--route=openai", "--", sys.executable, "-c", ""], "serve": ["--port=0"]}
    command = [KEEPWARM, *words.split(), *more.get(words, [])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        patience = threading.Timer(60, process.kill)
        patience.start()
        is_named = any(b"SQLite 3.31 is older than the 3.35" in line for line in process.stdout)
        patience.cancel()
        process.kill() if words == "serve" else process.communicate()
    assert is_named
