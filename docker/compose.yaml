# The nightly evaluation as a service. docs/reference/serving.md says how to start it.
name: opegate

x-service: &service
  build: { context: .., dockerfile: docker/Dockerfile }
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-health: &health
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 3m

x-password: &password ${POSTGRES_PASSWORD:?choose a password for the database, and put it in docker/.env}

services:
  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: ope
      POSTGRES_PASSWORD: *password
      POSTGRES_DB: prefect
    configs:
      - { source: databases, target: /docker-entrypoint-initdb.d/databases.sql }
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      <<: *health
      # Over TCP, since the server that runs the first set-up listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, ope, --dbname, prefect]

  prefect:
    <<: *service
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PGPASSWORD: *password # kept out of the URL, so any characters will do and no log can show it
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://ope@postgres:5432/prefect
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/ope/prefect-ui
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      DO_NOT_TRACK: "1"
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/ready')"]

  mlflow:
    <<: *service
    command: [mlflow, server, --host, 0.0.0.0, --port, "5000", --workers, "1", --artifacts-destination, /artifacts]
    environment:
      PGPASSWORD: *password
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg://ope@postgres:5432/mlflow
      # To share the pages behind a proxy, put its host name in docker/.env as MLFLOW_UI_HOST.
      # Without the origin they open, but every table in them stays empty.
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:*,127.0.0.1:*,${MLFLOW_UI_HOST:-localhost}
      MLFLOW_SERVER_CORS_ALLOWED_ORIGINS: https://${MLFLOW_UI_HOST:-localhost},http://${MLFLOW_UI_HOST:-localhost}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_MODEL_CATALOG_URI: ""
      DO_NOT_TRACK: "1"
    ports: ["127.0.0.1:5000:5000"]
    volumes:
      - artifacts:/artifacts
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health')"]

  evaluator:
    <<: *service
    command: [ope, serve, --config, /project/ope.toml]
    environment:
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_UI_URL: http://127.0.0.1:4200
      MLFLOW_TRACKING_URI: http://mlflow:5000
      PREFECT_RUNNER_SERVER_ENABLE: "true" # answers the health check for as long as the schedule is being polled
      PREFECT_RUNNER_SERVER_HOST: 127.0.0.1
      PREFECT_RUNNER_SERVER_PORT: "8080"
    env_file:
      - { path: evaluator.env, required: false } # alert URLs, and credentials for the logs
    volumes:
      - type: bind
        source: ${OPE_PROJECT:?name the folder that holds ope.toml, in docker/.env}
        target: /project
        read_only: true
      - state:/project/.ope
      - compiled:/compiled
    stop_grace_period: 1m
    depends_on:
      prefect: { condition: service_healthy }
      mlflow: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')"]

configs:
  databases:
    content: CREATE DATABASE mlflow;

volumes:
  postgres:
  artifacts:
  state:
  compiled:
