# shellcheck shell=bash
# Installs the Debian or Ubuntu packages that a script needs. Source it, then call
# `require_packages "${PRODUCT_PACKAGES[@]}" ...`. Everything it prints goes to stderr.

# What it takes to build Tallis and to run it with its local server.
# shellcheck disable=SC2034
PRODUCT_PACKAGES=(gcc libc6-dev make cmake ninja-build pkg-config libhiredis-dev libssl-dev
    uthash-dev libjansson-dev zlib1g-dev tzdata redis-server)

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Debian starts a server as it installs it, unless a policy forbids that. A subshell, for the trap.
install_without_services() (
    policy=/usr/sbin/policy-rc.d
    if [[ ! -e $policy ]]; then
        trap 'as_root rm -f "$policy"' EXIT
        printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin "$policy" || exit
    fi
    # One unreachable source fails the update, though the others may have all that is needed.
    as_root apt-get -qq update || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -y -o DPkg::Lock::Timeout=120 \
        --no-install-recommends install "$@" </dev/null >/dev/null
)

require_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu; assuming that you have the equivalents of: $*" >&2
        return
    fi
    local package installed missing=()
    installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' "$@" 2>/dev/null || true)
    for package; do
        [[ $installed$'\n' == *"installed $package"$'\n'* &&
            $installed$'\n' != *"-installed $package"$'\n'* ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    echo "Installing missing packages: ${missing[*]}" >&2
    if ! install_without_services "${missing[@]}"; then
        echo "That failed. As root, run: apt-get install ${missing[*]}" >&2
        return 1
    fi
    # Only the binary is wanted, so the service that came with it must not start at the next boot.
    if [[ " ${missing[*]} " == *" redis-server "* ]]; then
        as_root update-rc.d redis-server disable >/dev/null 2>&1 ||
            echo "Could not disable the redis-server service, which Tallis does not need." >&2
    fi
}
