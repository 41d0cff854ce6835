#!/usr/bin/env bash
# Every dependency must have a wheel for Windows and macOS, so that nobody needs a compiler.
set -euo pipefail
cd "$(dirname "$0")/.."

for platform in {x86_64,aarch64}-{pc-windows-msvc,apple-darwin}; do
    for python in 3.11 3.13; do
        .venv/bin/uv pip compile --quiet --python .venv --only-binary :all: --extra aws \
            --python-platform "$platform" --python-version "$python" pyproject.toml >/dev/null
    done
    echo "Wheels exist for $platform"
done
