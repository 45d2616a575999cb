#!/usr/bin/env bash
# Prints the instructions that the crate adds to a call, for each case that is named. It needs valgrind.
set -euo pipefail
cd "$(dirname "$0")"
cargo build --quiet --release --locked
program="${CARGO_TARGET_DIR:-target}/release/tower-genai-peers"
calls=256
profile=$(mktemp)
trap 'rm "$profile"' EXIT

count() {
  valgrind --quiet --tool=callgrind --toggle-collect='*profiled_calls*' --callgrind-out-file="$profile" \
    "$program" --loop "$calls" "$@" >/dev/null
  awk '/^totals:/ { print $2 }' "$profile"
}

[ $# -gt 0 ] || set -- small long stream image embeddings content off
for case in "$@"; do
  with=$(count "$case")
  without=$(count "$case" --bare)
  echo "$case $(((with - without) / calls))"
done
