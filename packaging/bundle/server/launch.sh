#!/bin/sh
# Becomes the build of the gate that fits this machine: a manifest can choose by
# system, but not by processor. The manifest runs this through /bin/sh, since a
# host may unpack the bundle without executable bits.
#
# The variables have a prefix so that none that the server inherits is changed.
set -eu

fail() {
  printf 'archytan-mcp-gate: %s\n' "$1" >&2
  exit 1
}

# A host may pass a short PATH, or none.
system_tool() (
  PATH="${PATH:+$PATH:}/usr/bin:/bin"
  exec "$@"
)

launch_machine=$(system_tool uname -sm)
case $launch_machine in
"Linux x86_64") launch_build=linux-amd64 ;;
"Linux aarch64" | "Linux arm64") launch_build=linux-arm64 ;;
"Darwin x86_64") launch_build=darwin-amd64 ;;
"Darwin arm64") launch_build=darwin-arm64 ;;
*) fail "the bundle has no build for $launch_machine; install the gate from source" ;;
esac

launch_gate=$(system_tool dirname -- "$0")/$launch_build/archytan-mcp-gate
[ -f "$launch_gate" ] || fail "$launch_gate is missing; install the bundle again"
[ -x "$launch_gate" ] || system_tool chmod -- u+x "$launch_gate" ||
  fail "$launch_gate is not executable; have its owner run chmod +x on it"
exec "$launch_gate" "$@"
