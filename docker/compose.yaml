# Temporal with its UI, PostgreSQL, two workers and the console, on one host. See docs/operations.md#containers.
name: replan

x-replan: &replan
  build: {context: .., dockerfile: docker/Dockerfile}
  init: true # Commands outlive their parents, and something must reap them.
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    REPLAN_DATABASE_URL: postgresql://replan@postgres:5432/replan
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
    REPLAN_SIGNING_KEY: ${REPLAN_SIGNING_KEY:?set it in docker/.env}
    TEMPORAL_ADDRESS: temporal:7233
    REPLAN_TEMPORAL_UI_URL: http://127.0.0.1:8233
    REPLAN_WORKERS: always
  depends_on:
    postgres: {condition: service_healthy}
    temporal: {condition: service_healthy}

x-health: &health {interval: 10s, timeout: 5s, retries: 6, start_period: 60s}

x-worker: &worker
  <<: *replan
  command: [replan, worker, --json-logs, --grace, "25", --metrics, "127.0.0.1:9464"]
  stop_grace_period: 45s # The grace, and time to hand back what is left.
  healthcheck:
    <<: *health
    test: [CMD, python, -c, "import urllib.request as r; assert b'replan_open_runs' in r.urlopen('http://127.0.0.1:9464/metrics').read()"]

services:
  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: replan
      POSTGRES_DB: replan
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
    volumes: ["ledger:/var/lib/postgresql/data"]
    stop_grace_period: 60s
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, replan] # By TCP, which is off while it first sets itself up.

  temporal:
    image: temporalio/temporal:1.7.0
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    command: >-
      server start-dev --ip 0.0.0.0 --port 7233 --ui-port 8233 --log-level warn
      --db-filename /home/temporal/temporal.db --sqlite-pragma journal_mode=wal --sqlite-pragma synchronous=full
      --dynamic-config-value history.transferProcessorMaxPollRPS=10000
    volumes: ["temporal:/home/temporal"]
    ports: ["127.0.0.1:8233:8233"]
    healthcheck:
      <<: *health
      test: [CMD, temporal, operator, cluster, health, --address, "127.0.0.1:7233"]

  worker-a:
    <<: *worker
    volumes: ["workspace:/workspace", "home-a:/var/lib/replan"]

  worker-b:
    <<: *worker
    volumes: ["workspace:/workspace", "home-b:/var/lib/replan"]

  console:
    <<: *replan
    # The console listens on its container's loopback only, which a published port does not reach. socat relays.
    command:
      - bash
      - -c
      - >-
        socat TCP4-LISTEN:8421,bind=0.0.0.0,fork,reuseaddr,nodelay TCP4:127.0.0.1:8420,nodelay &
        exec replan console --no-open --port 8420
    volumes: ["workspace:/workspace", "home-console:/var/lib/replan"]
    ports: ["127.0.0.1:8420:8421"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen(r.Request('http://127.0.0.1:8421/', None, {'Host': '127.0.0.1:8420'}))"]

volumes: {ledger: {}, temporal: {}, workspace: {}, home-a: {}, home-b: {}, home-console: {}}
