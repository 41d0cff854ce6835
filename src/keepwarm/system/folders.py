"""Where keepwarm's files go, and on what kind of disk."""

import os
import sys
from pathlib import Path

_NETWORK_FILE_SYSTEMS = (
    "nfs", "cifs", "smb", "afp", "afs", "webdav", "ceph", "lustre", "gpfs", "beegfs", "panfs",
    "wekafs", "gfs", "ocfs", "9p", "virtiofs", "vboxsf", "prl_fs", "fuse.", "macfuse",
)  # fmt: skip


def own_folder(kind: str) -> Path:
    """Returns keepwarm's folder for `config`, `data` or `state`. `KEEPWARM_HOME` is all three."""
    if home := os.environ.get("KEEPWARM_HOME"):
        return Path(home).expanduser().absolute()
    import platformdirs

    folder: Path = getattr(platformdirs, f"user_{kind}_path")("keepwarm", appauthor=False)
    return folder


def is_on_a_network(path: Path) -> bool:
    """Whether a path is on a file system that other machines may be using too."""
    path = path.resolve()
    if sys.platform == "win32":  # A mapped drive resolves to its server's name.
        return path.drive.startswith("\\\\")
    import psutil

    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    kind = next((kinds[folder] for folder in (path, *path.parents) if folder in kinds), "")
    return kind.startswith(_NETWORK_FILE_SYSTEMS)
