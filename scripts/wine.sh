#!/usr/bin/env bash
# Run a Windows program under Wine, in the checkout, with only loopback reachable.
#
#   scripts/wine.sh python -m pytest tests/store
#   scripts/wine.sh --agents python -m pytest tests/wine
#
# scripts/install-wine.sh comes first. The mounts are private, and no process outlives the program.
set -euo pipefail

CHECKOUT=$(cd "$(dirname "$0")/.." && pwd -P)
TOOLS=$(realpath "${WINDOWS_TOOLS:-$CHECKOUT/.tools/windows}")
ROOT=$TOOLS/debian
PATH=$PATH:/usr/sbin:/sbin

if (($$ != 1)); then
    exec "$CHECKOUT/scripts/isolated.sh" unshare --mount --pid --fork --kill-child bash "$0" "$@"
fi
mount -t proc proc "$ROOT/proc"
mount -t tmpfs tmpfs "$ROOT/tmp"
mount --rbind /dev "$ROOT/dev"
for folder in "$CHECKOUT" "$TOOLS"; do
    mkdir -p "$ROOT$folder"
    mount --bind "$folder" "$ROOT$folder"
done

ON_Z=Z:${TOOLS//\//\\}
# Wine's drivers make each look at a file seven times slower, but Claude Code needs them.
DRIVERS=,winedevice.exe AGENTS=
if [[ $1 == --agents ]]; then
    DRIVERS= AGENTS="$ON_Z\\agents;$ON_Z\\node"
    shift
fi
SETTINGS=(
    HOME=/tmp XDG_RUNTIME_DIR=/tmp PATH=/usr/bin:/bin LANG=C.UTF-8 WINEDEBUG=-all "WINEPREFIX=$TOOLS/prefix"
    "WINEPATH=$ON_Z\\venv\\Scripts;$ON_Z\\python;$ON_Z\\python\\Library\\bin"
    # numpy needs Microsoft's C runtime, which comes with Python.
    "WINEDLLOVERRIDES=mscoree,mshtml=;winemenubuilder.exe,winedbg.exe$DRIVERS=d;ucrtbase=n,b"
    "WINE_AGENTS=$AGENTS"
)
# Wine's services start apart, or they would hold the pipe open. Python fails on a Unix file.
env -i "${SETTINGS[@]}" "$(command -v chroot)" "$ROOT" bash -c '
    cd "$0" && mkdir -p "$WINEPREFIX" || exit
    wineserver -p &>/dev/null && wine wineboot </dev/null &>/dev/null
    wine "$@" </dev/null 2>&1 | cat
    status=${PIPESTATUS[0]}
    wineserver -k && wineserver -w
    exit "$status"' "$CHECKOUT" "$@"
