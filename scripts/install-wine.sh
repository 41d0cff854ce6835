#!/usr/bin/env bash
# Install what the checks for Windows need: Wine, and Windows builds of Python, Node and two agents.
# The work tree goes in as a wheel, into a virtual environment like that of pipx.
# It takes Debian, micromamba, npm and root. All goes in $WINDOWS_TOOLS, by default .tools/windows.
set -euo pipefail

CHECKOUT=$(cd "$(dirname "$0")/.." && pwd)
TOOLS=${WINDOWS_TOOLS:-$CHECKOUT/.tools/windows}
UV=$CHECKOUT/.venv/bin/uv
PATH=$PATH:/usr/sbin:/sbin

# once PART RECIPE ARGUMENT...: run the recipe on the part's own folder, unless that is done.
once() {
    local folder=$TOOLS/$1 recipe=$2
    shift 2
    [[ -f $folder/.installed && $(<"$folder/.installed") == "$*" ]] && return
    echo "Installing $*"
    rm -rf --one-file-system "$folder"
    "$recipe" "$folder" "$@"
    echo "$*" >"$folder/.installed"
}

# Wine has a Debian of its own, because the agents need Wine 10 and Debian 12 has Wine 8.
from_debian() {
    local folder=$1 release=$2
    shift 2
    if ! command -v debootstrap >/dev/null; then
        apt-get update -qq
        apt-get install -qq --no-install-recommends debootstrap >/dev/null
    fi
    # In namespaces of their own, so that no mount outlasts them.
    unshare --mount debootstrap --variant=minbase "$release" "$folder" >/dev/null
    DEBIAN_FRONTEND=noninteractive unshare --mount chroot "$folder" \
        apt-get install -qq --no-install-recommends "$@" &>/dev/null
    echo "127.0.0.1 localhost" >"$folder/etc/hosts"
}

from_conda() {
    micromamba create --yes --quiet --prefix "$1" --platform win-64 \
        --override-channels --channel conda-forge "$2"
    rm -rf "${1:?}/lib" # Windows could not tell it from Lib.
}

from_npm() {
    mkdir -p "$1"
    DO_NOT_TRACK=1 npm install --prefix "$1" --os=win32 --cpu=x64 --ignore-scripts \
        --loglevel=error --no-audit --no-fund --no-update-notifier --no-package-lock "${@:2}"
    # The batch files that npm would have written on Windows, by its own code.
    node -e 'const shim = require(process.argv[1]), at = process.argv[2] + "/";
        shim(at + "node_modules/@earendil-works/pi-coding-agent/dist/bundle/cli.js", at + "pi");
        shim(at + "node_modules/@anthropic-ai/claude-code-win32-x64/claude.exe", at + "claude");
    ' "$TOOLS/node/node_modules/npm/node_modules/cmd-shim" "$1"
}

from_pypi() {
    "$CHECKOUT/scripts/wine.sh" "$TOOLS/python/python.exe" -m venv --without-pip "Z:$1"
    "$UV" pip install --quiet --target "$1/Lib/site-packages" --link-mode copy --only-binary :all: \
        --python "$CHECKOUT/.venv" --python-version 3.12 --python-platform x86_64-pc-windows-msvc \
        --requirements "$CHECKOUT/pyproject.toml" --extra dev pip
}

# pinned PACKAGE: the version that the tests on Linux use.
pinned() {
    grep --only-matching "$1@[0-9.]*" "$CHECKOUT/scripts/install-tools.sh"
}

mkdir -p "$TOOLS"
once debian from_debian trixie wine wine64
once python from_conda python=3.12
once node from_conda 'nodejs>=22.19,<25'
once agents from_npm "$(pinned @earendil-works/pi-coding-agent)" "$(pinned @anthropic-ai/claude-code)"
once venv from_pypi "the dependencies, $(cksum <"$CHECKOUT/pyproject.toml")"

"$UV" build --quiet --python "$CHECKOUT/.venv" --wheel --clear --out-dir "$TOOLS/wheel" "$CHECKOUT"
"$CHECKOUT/scripts/wine.sh" python -m pip install --quiet --no-index --no-deps --force-reinstall \
    "Z:$(echo "$TOOLS"/wheel/*.whl)"
