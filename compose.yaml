# `docker compose up --build` starts all three, and the receiver prints a verified webhook.
# Its passwords are for trying things out. Set your own before you open a port to anyone else.
services:
  postgres:
    build:
      context: .
      dockerfile: Dockerfile.postgres
    environment:
      POSTGRES_PASSWORD: postgres
      POSTGRES_DB: app
    volumes:
      - ./packaging/first-webhook.sql:/docker-entrypoint-initdb.d/first-webhook.sql:ro,z
    ports:
      - 127.0.0.1:5433:5432
    healthcheck:
      # Over TCP, which the server opens only once that script has run.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres, --dbname=app]
      interval: 1s
      retries: 60

  dispatcher:
    build: .
    environment:
      FIREMOOT_DATABASE_URL: postgres://firemoot:firemoot@postgres/app
      FIREMOOT_ALLOW_NETWORKS: 127.0.0.1
      FIREMOOT_ADMIN_LISTEN: 0.0.0.0:8668
      FIREMOOT_ADMIN_PASSWORD: firemoot
    ports:
      - 127.0.0.1:8668:8668
    # On stop it finishes the requests in flight, and an endpoint's timeout can be five minutes.
    stop_grace_period: 330s
    depends_on:
      postgres:
        condition: service_healthy

  receiver:
    build: .
    command: [listen, --port=9000]
    environment:
      FIREMOOT_LISTEN_SECRET: whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=
    # It shares the dispatcher's loopback, so that no other private address has to be allowed.
    network_mode: service:dispatcher
    init: true
