# The dispatcher, with only the libraries and certificates that it needs.
ARG RUST_IMAGE=docker.io/library/rust:1.95-bookworm

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path dispatcher --root /image/usr --no-track \
  && strip /image/usr/bin/firemoot \
  && ldd /image/usr/bin/firemoot | grep -o '/[^ ]*' | xargs cp --parents --dereference --target-directory=/image \
  && cp --parents /etc/ssl/certs/ca-certificates.crt /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENTRYPOINT ["/usr/bin/firemoot"]
CMD ["dispatch"]
