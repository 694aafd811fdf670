services:
  calibrant:
    build: .
    init: true
    restart: unless-stopped
    stop_grace_period: 16m  # a fit in flight may run for CALIBRANT_JOB_TIMEOUT_SECONDS, 15 minutes
    ports:
      - "${CALIBRANT_BIND:-127.0.0.1:8000}:8000"
    environment:
      CALIBRANT_DATABASE_URL: postgresql://calibrant@database/calibrant
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}  # outside the URL, so it needs no escaping
      CALIBRANT_ADMIN_KEYS: ${CALIBRANT_ADMIN_KEYS:?set CALIBRANT_ADMIN_KEYS}
      CALIBRANT_CLIENT_KEYS: ${CALIBRANT_CLIENT_KEYS:-}
      CALIBRANT_KEYS: ${CALIBRANT_KEYS:-}
      CALIBRANT_ROOT_PATH: ${CALIBRANT_ROOT_PATH:-}
      CALIBRANT_WEBHOOKS: ${CALIBRANT_WEBHOOKS:-}
      CALIBRANT_WEBHOOK_URL: ${CALIBRANT_WEBHOOK_URL:-}
      CALIBRANT_WEBHOOK_SECRET: ${CALIBRANT_WEBHOOK_SECRET:-}
    depends_on:
      database:
        condition: service_healthy

  database:
    image: postgres:17.6-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: calibrant
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "calibrant"]
      interval: 5s
      retries: 12

volumes:
  database:
