# From the repository's root:
#   docker build -f deploy/Dockerfile -t weir .
#   docker run -p 8080:8080 -v "$PWD/config:/etc/weir:ro" weir
# config/weir.toml must have `listen = "0.0.0.0:8080"`. Mount the folder and not the file, or
# weir cannot see an editor replace it.

FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --profile dist -p tower-weir-gateway

# It has the C library, certificate authorities and a user without privileges, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/dist/weir /usr/local/bin/weir
WORKDIR /etc/weir
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/weir"]
CMD ["run", "/etc/weir/weir.toml"]
