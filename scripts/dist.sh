#!/usr/bin/env bash
# Packs the release build into dist: the command's archive, the chart and the image, for this machine's architecture.
#
#   dist.sh VERSION [BINARIES]
set -euo pipefail
cd "$(dirname "$0")/.."

version=$1 binaries=${2:-target/release}
name=redoflow-$version
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf dist
mkdir dist "$work/$name"

cp -r "$binaries/redoflow" LICENSE README.md CHANGELOG.md docs examples "$work/$name"
ln -s redoflow "$work/$name/kubectl-redoflow"
tar -C "$work" --owner=0 --group=0 -czf "dist/$name-linux-$(uname -m).tar.gz" "$name"

helm package charts/redoflow --version "$version" --app-version "$version" --destination dist >/dev/null

scripts/stage-image.sh "$binaries" "$work/image"
buildah=(buildah --root "$work/buildah" --runroot "$work/buildah-run" --storage-driver vfs)
"${buildah[@]}" bud -q --isolation chroot -f Containerfile -t "redoflow:$version" "$work/image" >/dev/null
"${buildah[@]}" push -q "redoflow:$version" "docker-archive:dist/$name-image-$(uname -m).tar:redoflow:$version"

(cd dist && sha256sum -- * >"$work/sums" && mv "$work/sums" SHA256SUMS && ls -lh)
