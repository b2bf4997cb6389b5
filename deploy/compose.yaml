# PostgreSQL, two stores and two runners on one machine. See docs/deploy.md.
name: noeta

x-noeta: &noeta
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped

x-store: &store
  <<: *noeta
  # Nothing encrypts this traffic. It stays on Compose's network and the host's loopback.
  command: ["store", "--listen=0.0.0.0:7470", "--http=0.0.0.0:7471", "--mesh"]
  environment:
    NOETA_DB: postgresql://noeta:${POSTGRES_PASSWORD:?set it to letters and digits}@postgres/noeta
    NOETA_TOKEN: ${NOETA_TOKEN:?set it to a long random word}
    # Without this, each store makes a key of its own and cannot read the secrets that the other was given.
    NOETA_SECRETS_KEY: ${NOETA_SECRETS_KEY:-}
  networks:
    default:
      aliases: [store]
    database: {}
  depends_on:
    postgres:
      condition: service_healthy
  healthcheck:
    test: ["CMD", "python", "/app/probe.py", "127.0.0.1:7470"]
    interval: 5s
    start_period: 30s
  stop_grace_period: 20s

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: noeta
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to letters and digits}
    networks: [database]
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=noeta"]
      interval: 2s
      start_period: 30s

  store-a:
    <<: *store
    ports: ["127.0.0.1:7470:7470", "127.0.0.1:7471:7471"]

  store-b:
    <<: *store
    ports: ["127.0.0.1:7480:7470", "127.0.0.1:7481:7471"]

  runner:
    <<: *noeta
    command: ["runner", "/app/app.py"]
    environment:
      NOETA_STORE: store:7470
      NOETA_TOKEN: ${NOETA_TOKEN:?set it to a long random word}
    depends_on:
      store-a:
        condition: service_healthy
      store-b:
        condition: service_healthy
    deploy:
      replicas: 2
    # A drain waits for the model calls and tools in flight.
    stop_grace_period: 5m

networks:
  database:
    internal: true

volumes:
  database:
