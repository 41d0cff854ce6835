#!/bin/sh
# Run a command in a network namespace that has only loopback, so that nothing in it can call out.
#
#   scripts/isolated.sh COMMAND [ARGUMENT ...]
set -eu

if [ $# -eq 0 ]; then
    echo "usage: $0 COMMAND [ARGUMENT ...]" >&2
    exit 2
fi
PATH=$PATH:/usr/sbin:/sbin

# Root needs no user namespace, except in a container that withholds the right to make others.
for flags in "--net" "--net --map-root-user"; do
    if unshare $flags ip link set lo up 2>/dev/null; then
        exec unshare $flags sh -c 'ip link set lo up && exec "$@"' isolated "$@"
    fi
done
echo "$0: cannot make a network namespace. It takes Linux with unshare and ip," \
    "and either root or unprivileged user namespaces." >&2
exit 1
