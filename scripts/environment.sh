# Shared by the scripts beside it: makes `.venv` and installs insitu into it, when something has changed.
root=$(cd "$(dirname "$0")/.." && pwd)
venv=$root/.venv

debian() {
    if [ "$(id -u)" = 0 ]; then sudo=; else sudo=sudo; fi
    echo "Installing Debian's $*" >&2
    $sudo apt-get update -qq >&2
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# Takes the extras in brackets, or nothing.
install_insitu() {
    stamp=$venv/.installed${1:-}
    [ -f "$stamp" ] && [ "$stamp" -nt "$root/pyproject.toml" ] && return
    if [ ! -x "$venv/bin/uv" ]; then
        # Debian's own Python is the one that PostgreSQL embeds, so it can load the same libraries.
        python=/usr/bin/python3
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || python=python3
        "$python" -c 'import ensurepip' 2>/dev/null || debian python3-venv
        "$python" -m venv "$venv"
        "$venv/bin/python" -m pip install --quiet uv >&2
    fi
    echo "Installing insitu${1:-} into $venv" >&2
    "$venv/bin/uv" pip install --quiet --compile-bytecode --python "$venv/bin/python" -e "$root${1:-}"
    touch "$stamp"
}
