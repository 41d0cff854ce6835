#!/usr/bin/env bash
# Install what `make test-real` needs into .tools/, and link its programs into .tools/bin.
#
#   scripts/install-tools.sh [PART ...]
#
# mitmproxy, litellm and ccusage are the benchmarks' peers, and are installed only when they are named.
# A part is stamped with its recipe, so it is installed again only when its pin changes.
set -euo pipefail

FOR_TESTS=(system node pi kimi claude claude-sdk codex opencode opencode2 llama model)
ALL=("${FOR_TESTS[@]}" mitmproxy litellm ccusage)
SCRIPTS=$(cd "$(dirname "$0")" && pwd)
TOOLS=$(dirname "$SCRIPTS")/.tools
export PATH="$TOOLS/bin:$PATH:/usr/sbin:/sbin"

fail() {
    echo "install-tools: $*" >&2
    exit 1
}

install_part() {
    case $1 in
        system) from_debian chromium:chromium nginx:nginx tmux:tmux ip:iproute2 zsh:zsh fish:fish ;;
        node) once node from_conda 'nodejs>=22.19,<25' node npm ;;
        llama) once llama from_conda 'llama.cpp=*=cpu*' llama-server ;;
        model) once model from_hub HuggingFaceTB/SmolLM2-135M-Instruct ;;
        pi) agent pi @earendil-works/pi-coding-agent@1.11.0 ;;
        kimi) agent kimi @moonshot-ai/kimi-code@2.1.0 ;;
        claude) agent claude @anthropic-ai/claude-code@2.1.358 ;;
        claude-sdk) once claude-sdk from_pypi claude-agent-sdk==0.2.205 ;;
        codex) agent codex @openai/codex@0.177.3 ;;
        opencode) agent opencode opencode-ai@1.19.5 ;;
        opencode2) agent opencode2 @opencode/cli@2.2.5 ;;
        mitmproxy) once mitmproxy from_pypi mitmproxy==11.0.2 mitmdump ;;
        litellm) once litellm from_pypi 'litellm[proxy]==1.108.22' litellm ;;
        ccusage) agent ccusage ccusage@20.0.24 ;;
    esac
}

agent() {
    install_part node
    once "$1" from_npm "$2" "$1"
}

# once PART RECIPE ARGUMENT...: run the recipe on the part's own folder, unless that is done.
once() {
    local folder=$TOOLS/$1 recipe=$2
    shift 2
    # The folder is in the stamp because environments stop working when they are moved.
    local stamp="$folder $recipe $*"
    [[ -f $folder/.installed && $(<"$folder/.installed") == "$stamp" ]] && return
    echo "Installing $1"
    rm -rf "$folder"
    "$recipe" "$folder" "$@"
    echo "$stamp" >"$folder/.installed"
}

from_conda() {
    local folder=$1 package=$2 program
    shift 2
    command -v micromamba >/dev/null ||
        fail "micromamba is needed to install $package from conda-forge." \
            "Install it (see mamba.readthedocs.io), put it on PATH and run this again."
    micromamba create --yes --quiet --prefix "$folder" \
        --override-channels --channel conda-forge "$package"
    for program; do ln -sf "$folder/bin/$program" "$TOOLS/bin/"; done
}

from_npm() {
    local folder=$1 package=$2 program=$3
    mkdir -p "$folder"
    DO_NOT_TRACK=1 npm install --prefix "$folder" --loglevel=error \
        --no-audit --no-fund --no-update-notifier --no-package-lock "$package"
    ln -sf "$folder/node_modules/.bin/$program" "$TOOLS/bin/"
}

from_pypi() {
    local folder=$1 package=$2 program
    shift 2
    "${PYTHON:-python3}" -m venv "$folder"
    "$folder/bin/pip" install --quiet --disable-pip-version-check uv
    "$folder/bin/uv" pip install --quiet --python "$folder" "$package"
    for program; do ln -sf "$folder/bin/$program" "$TOOLS/bin/"; done
}

from_hub() {
    local folder=$1 model=$2
    "${PYTHON:-python3}" -m venv "$folder/venv"
    "$folder/venv/bin/pip" install --quiet --disable-pip-version-check \
        gguf huggingface_hub ml_dtypes safetensors
    HF_HUB_DISABLE_TELEMETRY=1 "$folder/venv/bin/python" "$SCRIPTS/make_gguf.py" \
        "$model" "$folder/model.gguf"
}

# from_debian PROGRAM:PACKAGE...: install the packages whose program is missing.
from_debian() {
    local pair missing=() as_root=()
    for pair; do command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}"); done
    ((${#missing[@]})) || return 0
    command -v apt-get >/dev/null || fail "install these with your package manager: ${missing[*]}"
    ((EUID == 0)) || as_root=(sudo)
    echo "Installing ${missing[*]}"
    "${as_root[@]}" apt-get update -qq
    # Runlevel 1 keeps the packages from starting their services.
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive RUNLEVEL=1 \
        apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

(($#)) || set -- "${FOR_TESTS[@]}"
for part; do
    [[ " ${ALL[*]} " == *" $part "* ]] || fail "no part is named '$part'. The parts are: ${ALL[*]}"
done

mkdir -p "$TOOLS/bin"
exec 9>"$TOOLS/.lock"
flock 9
for part; do install_part "$part"; done
