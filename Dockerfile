FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release -p leveret

FROM debian:bookworm-slim
RUN useradd --system --uid 999 --user-group --home-dir /var/lib/leveret leveret \
    && install -d -o leveret -g leveret -m 700 /var/lib/leveret
COPY --from=build /src/target/release/leveret /usr/local/bin/
ENV LEVERET_DATA_DIR=/var/lib/leveret LEVERET_AMQP_LISTEN=0.0.0.0:5672 LEVERET_HTTP_LISTEN=0.0.0.0:15672
USER 999:999
VOLUME /var/lib/leveret
EXPOSE 5672 15672
ENTRYPOINT ["leveret"]
