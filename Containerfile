# The image is the folder that scripts/stage-image.sh fills, and nothing else: no shell and no package manager.
#
#   scripts/stage-image.sh target/release dist/image
#   docker build -f Containerfile -t redoflow dist/image
#
# For `driver: Oci`, give the script an unpacked Oracle Instant Client as well, and build with `--target oci`.
FROM scratch AS thin
COPY root/ /
USER 65532:65532
# By default glibc raises these limits as it goes, and then keeps the large batches for Doris after they are freed.
ENV GLIBC_TUNABLES=glibc.malloc.mmap_threshold=3000000:glibc.malloc.trim_threshold=3000000
ENTRYPOINT ["/usr/local/bin/redoflow"]

FROM thin AS oci
COPY instantclient/ /
ENV LD_LIBRARY_PATH=/opt/instantclient

FROM thin
