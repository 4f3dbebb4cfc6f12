name: release
on:
  push: {tags: ["v*"]}
permissions: {contents: read}

jobs:
  test:
    uses: ./.github/workflows/test.yml

  build:
    needs: test
    strategy:
      matrix: {runner: [ubuntu-24.04, ubuntu-24.04-arm]}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - run: scripts/install-packages.sh buildah:buildah
      # Debian's glibc is older than the runner's, so the command runs on more machines.
      - run: docker run --rm --volume "$PWD:/src" --workdir /src rust:1.95-bookworm make build
      - name: Pack
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qx "version = \"$version\"" Cargo.toml
          sed -i "s|^  repository: .*|  repository: ghcr.io/${GITHUB_REPOSITORY,,}|" charts/redoflow/values.yaml
          scripts/dist.sh "$version"
      - name: Try the image
        run: |
          image=$(docker load --quiet --input dist/*-image-*.tar | sed -n 's/^Loaded image: //p')
          docker run --rm "$image" --version
          docker run --rm --entrypoint /usr/local/bin/redoflow-operator "$image" --help
      - uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.runner }}", path: dist}

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env: {GH_TOKEN: "${{ github.token }}"}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: built}
      - run: scripts/install-packages.sh buildah:buildah
      - name: Publish
        run: |
          # Both runners packed the same chart.
          mkdir dist && cp built/*/*-linux-* built/*/*-image-* built/ubuntu-24.04/*.tgz dist
          (cd dist && sha256sum -- * >../SHA256SUMS)
          buildah login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$GH_TOKEN"
          scripts/push-images.sh "docker://ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}" dist/*-image-*.tar
          gh release create "$GITHUB_REF_NAME" --notes-file CHANGELOG.md dist/* SHA256SUMS
