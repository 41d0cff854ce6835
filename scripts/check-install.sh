#!/usr/bin/env bash
# Install keepwarm as users do, from a wheel and from a git URL, and use each copy: the demo, and
# the real Pi with the extension. Both copies live outside the checkout, with no development tools.
set -euo pipefail

CHECKOUT=$(cd "$(dirname "$0")/.." && pwd)
BIN=$CHECKOUT/.venv/bin
SCRATCH=$(mktemp -d)
trap 'rm -rf "$SCRATCH"' EXIT
export KEEPWARM_HOME=$SCRATCH/home
unset PYTHONPATH

# A repository of its own holds the work tree as it is now, committed or not.
snapshot() {
    git init --quiet --initial-branch=main "$SCRATCH/source"
    git -C "$SCRATCH/source" --work-tree="$CHECKOUT" add --all
    git -C "$SCRATCH/source" -c user.name=check -c user.email=check@example.com \
        commit --quiet --no-verify --no-gpg-sign --message=Snapshot
    git -C "$SCRATCH/source" checkout --quiet .
}

# check NAME REQUIREMENT
check() {
    local environment="$SCRATCH/from $1" # With a space, as a home folder may have.
    echo "== Installed from $1"
    "$BIN/uv" venv --quiet --python "$BIN/python" "$environment"
    "$BIN/uv" pip install --quiet --python "$environment" "$2"
    diff --recursive --brief --exclude=__pycache__ \
        "$SCRATCH/source/src/keepwarm" "$environment"/lib/python*/site-packages/keepwarm
    "$environment/bin/python" -c "$IMPORT_EVERYTHING"
    "$CHECKOUT/scripts/isolated.sh" "$environment/bin/keepwarm" demo
    (
        cd "$CHECKOUT"
        INSTALLED_BIN=$environment/bin scripts/isolated.sh "$BIN/pytest" -q \
            tests/real/test_pi.py::test_once_installed_plain_pi_returns_warm \
            'tests/real/test_pi_extension.py::test_print_mode_asks_nothing_and_leaves_nothing_running[run]'
    )
}

# Commands import lazily, so a dependency that is not declared could otherwise go unseen.
IMPORT_EVERYTHING='
import importlib, pkgutil, keepwarm
for module in pkgutil.walk_packages(keepwarm.__path__, "keepwarm."):
    if module.name != "keepwarm.__main__":
        importlib.import_module(module.name)
'

"$CHECKOUT/scripts/install-tools.sh" system pi
cd "$SCRATCH"
snapshot
"$BIN/uv" build --quiet --python "$BIN/python" --out-dir dist source # The wheel, by way of the sdist.
check wheel "$(echo "$SCRATCH"/dist/*.whl)"
check git "git+file://$SCRATCH/source"
