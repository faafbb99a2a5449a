# syntax=docker/dockerfile:1

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    target="$(rustc --print host-tuple)" \
    && cargo build --release --locked --bin checkrein --config packaging/static.toml --target "$target" \
    && mkdir -p /out/data \
    && strip -o /out/checkrein "target/$target/release/checkrein"

# It has CA certificates, time zones and a user, and no shell.
FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/checkrein /usr/local/bin/checkrein
COPY --from=build --chown=65532:65532 /out/data /data
# By number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENV CHECKREIN_LISTEN=0.0.0.0:3100 \
    CHECKREIN_DATA_DIR=/data
VOLUME /data
EXPOSE 3100
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["/usr/local/bin/checkrein", "health"]
ENTRYPOINT ["/usr/local/bin/checkrein"]
CMD ["serve"]
