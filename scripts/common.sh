# Sourced by the other scripts.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
native=$root/.native
target=${CARGO_TARGET_DIR:-$root/target}
# Disables telemetry where the tests and the benchmark load ONNX Runtime from Python.
export ORT_DISABLE_TELEMETRY=1

# Messages go to stderr, because stdout carries Lamella's output.
log_message() { printf '%s\n' "$*" >&2; }
exit_with_error() { log_message "error: $*"; exit 1; }

apt_get() {
    command -v apt-get > /dev/null || exit_with_error "this is not Debian or Ubuntu; install the equivalent of: apt-get $*"
    local sudo_prefix=()
    [[ $EUID == 0 ]] || sudo_prefix=(sudo)
    "${sudo_prefix[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@" >&2
}

# Each argument is PACKAGE:COMMAND. Installs PACKAGE if COMMAND fails.
ensure_packages() {
    local missing=() requirement
    for requirement in "$@"; do
        bash -c "${requirement#*:}" > /dev/null 2>&1 || missing+=("${requirement%%:*}")
    done
    if ((${#missing[@]})); then
        log_message "Installing ${missing[*]}"
        apt_get update
        apt_get install -y --no-install-recommends "${missing[@]}"
    fi
}

# Usage: ensure_venv DIRECTORY REQUIREMENTS_FILE... Recreates the environment if the files changed.
ensure_venv() {
    local venv=$1 expected_hash file arguments=()
    shift
    expected_hash=$(cat "$@" | sha256sum)
    [[ -f $venv/.installed && $(< "$venv/.installed") == "$expected_hash" ]] && return
    ensure_packages 'python3-venv:python3 -c "import ensurepip"'
    log_message "Installing Python packages into $venv"
    for file in "$@"; do arguments+=(-r "$file"); done
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install -q "${arguments[@]}" >&2
    echo "$expected_hash" > "$venv/.installed"
}

# Passes its arguments to `cargo build`.
build_lamella() {
    "$root/scripts/setup"
    (cd "$root" && cargo build --release --locked "$@")
}

# Usage: ensure_conda_program NAME PROGRAM PACKAGE=VERSION
# Installs the package into .venv/NAME, unless PROGRAM is there or on PATH. Without a conda client it
# does nothing, and the tests that need PROGRAM are skipped.
ensure_conda_program() {
    local prefix=$root/.venv/$1 program=$2 package=$3 conda
    command -v "$program" > /dev/null || [[ -x $prefix/bin/$program ]] && return
    conda=$(command -v micromamba || command -v mamba || command -v conda) || return 0
    log_message "Installing $package into .venv/$1"
    "$conda" create -qy -p "$prefix" --override-channels -c conda-forge "$package" >&2
}

ensure_temporal() { ensure_conda_program temporal temporal temporalio-cli=1.7.0; }
ensure_seaweedfs() { ensure_conda_program seaweedfs weed seaweedfs=4.18; }

command -v cargo > /dev/null || PATH=$HOME/.cargo/bin:$PATH
