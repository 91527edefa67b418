# shellcheck shell=bash
# What the scripts share. Source it; it sets $top to the top of the repository.

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# A shell opened before rustup ran lacks the first, and a Debian user's lacks the others.
export PATH=$PATH:${CARGO_HOME:-${HOME-}/.cargo}/bin:/usr/sbin:/sbin

# Usage: cargo_here SUBCOMMAND [ARGUMENTS...]
cargo_here() {
  cargo "$1" --manifest-path "$top/Cargo.toml" --locked "${@:2}"
}

# As cargo_here, but what it has built runs as root. The build itself stays the user's.
cargo_as_root() {
  local runner=()
  if ((EUID)); then
    command -v sudo >/dev/null || { echo "$0: this needs root, and there is no sudo" >&2; exit 1; }
    runner=(--config "target.'cfg(all())'.runner = ['sudo', '-E', 'env', '''PATH=$PATH''']")
  fi
  cargo_here "$1" "${runner[@]}" "${@:2}"
}

# Under QEMU 7.2, a guest with two CPUs can hang for good when its kernel patches its own code, as it
# does for every tracepoint that is attached.
OLDEST_QEMU=8.1

has_sound_qemu() {
  local found
  found=$(qemu-system-x86_64 --version 2>/dev/null | sed -n 's/.* version \([0-9.]*\).*/\1/p') &&
    printf '%s\n' "$OLDEST_QEMU" "$found" | sort --check=quiet --version-sort
}

# Usage: build_tests SUITE...   Builds those of tests/, for `suite` to find.
build_tests() {
  built=$(cargo_here test --no-run --message-format json-render-diagnostics "${@/#/--test=}")
}

# Usage: suite NAME   Prints the path of its program.
suite() {
  sed -n "s|.*\"executable\":\"\([^\"]*/deps/$1-[0-9a-f]*\)\".*|\1|p" <<<"$built"
}
