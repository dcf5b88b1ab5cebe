{% set postgres = cookiecutter.database == "postgres" -%}
# docker compose up --build           the service, at http://127.0.0.1:8000
# docker compose up --scale app=3     three replicas behind the balancer

x-image: &image
  image: ${COMPOSE_PROJECT_NAME}:compose
  pull_policy: never # it is built here; a registry's image of that name is someone else's
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

services:
  app:
    <<: *image
    build:
      context: .
      args: [BASE_IMAGE]
    env_file: [{path: .env, required: false}]
    environment: # these beat .env
      BIND_ADDRESS: 0.0.0.0
      PORT: "8000"
      DRAIN_DELAY: ${DRAIN_DELAY:-1s} # for a write that the balancer has just found a replica for
      TLS_CERT_FILE: ""
      TLS_KEY_FILE: ""
      TRUSTED_PROXIES: 10.0.0.0/8,172.16.0.0/12,192.168.0.0/16 # the balancer is in one of these
{%- if postgres %}
      DATABASE_URL: &database postgresql://app:local-only@postgres/app
      DATABASE_URL_FILE: ""
{%- endif %}
    cpus: ${APP_CPUS:-1}
    stop_grace_period: 40s # above DRAIN_DELAY + GRACEFUL_TIMEOUT + 5s
    restart: unless-stopped
{%- if postgres %}
    depends_on:
      migrate: {condition: service_completed_successfully}
{%- endif %}

  balancer:
    <<: *image # it has nginx already
    command: [nginx, -e, stderr, -c, /app/nginx/compose/balancer.conf]
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    stop_signal: SIGQUIT # lets requests finish
    stop_grace_period: 40s
    restart: unless-stopped
    depends_on:
      app: {condition: service_healthy}
{%- if postgres %}

  migrate:
    <<: *image
    command: [migrate]
    env_file: [{path: .env, required: false}]
    environment:
      DATABASE_URL: *database
      DATABASE_URL_FILE: ""
    healthcheck: {disable: true}
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    environment:
      POSTGRES_USER: app
      POSTGRES_PASSWORD: local-only # no port is published
    volumes: [postgres:/var/lib/postgresql/data]
    restart: unless-stopped
    healthcheck:
      # Over TCP, as the socket answers before the first start has finished.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=app]
      interval: 2s
      start_period: 60s

volumes:
  postgres:
{%- endif %}
