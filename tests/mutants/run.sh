#!/usr/bin/env bash
# Shows that the fault campaign can fail. Each patch here breaks a copy of the last commit, and names on its first
# line a test that must then fail, twice on one seed.
set -euo pipefail
cd "$(dirname "$0")/../.."

patches=$PWD/tests/mutants copy=$PWD/target/mutant
rm -rf "$copy/source"
git clone --quiet . "$copy/source"
cd "$copy/source"
export CARGO_TARGET_DIR=$copy/target

for patch in "$patches"/*.patch; do
  test=$(sed -n '1s/^Caught by: //p' "$patch")
  git apply "$patch"
  cargo build --quiet --workspace --locked --bins --test chaos
  for _ in first again; do
    if cargo test --quiet --workspace --locked --test chaos -- --exact "$test" >"$copy/log" 2>&1; then
      echo "${patch##*/} was NOT caught by $test" >&2
      exit 1
    fi
    echo "${patch##*/}: $(grep -m1 -A1 ' panicked at ' "$copy/log" | tail -n 1 | cut -c-150)"
  done
  git apply --reverse "$patch"
done
