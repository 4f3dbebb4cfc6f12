#!/usr/bin/env bash
# Pushes the images that dist.sh has made on several architectures under one name. Each node then pulls its own.
#
#   push-images.sh docker://REGISTRY/redoflow:VERSION ARCHIVE...
set -euo pipefail

[ $# -ge 2 ] || { sed -n '2,4s/^# \{0,1\}//p' "$0" >&2; exit 2; }
destination=$1
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

buildah=(buildah --root "$work/buildah" --runroot "$work/buildah-run" --storage-driver vfs)
"${buildah[@]}" manifest create redoflow >/dev/null
for archive in "$@"; do
  "${buildah[@]}" manifest add redoflow "docker-archive:$archive" >/dev/null
done
"${buildah[@]}" manifest push --quiet --all redoflow "$destination"
