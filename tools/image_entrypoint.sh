#!/bin/sh
# Starts the server with a writable copy of the kernels that were compiled when the image was built.
# /dev/shm is writable even where the root is read-only and nothing is mounted.
set -eu
[ -w "${TMPDIR:-/tmp}" ] || export TMPDIR=/dev/shm
export OPWIRE_CACHE_DIR="${OPWIRE_CACHE_DIR:-${TMPDIR:-/tmp}/opwire-$(id -u)}"
{ mkdir -p "$OPWIRE_CACHE_DIR" && cp -Ru /opt/opwire/cache/. "$OPWIRE_CACHE_DIR"; } ||
  echo "opwire-server: the kernels will be compiled anew" >&2
exec opwire-server "$@"
