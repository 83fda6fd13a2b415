# Two pgfan replicas behind HAProxy, with a journal and three Postgres shards; see docs/deployment.md.
name: pgfan

x-shard: &shard
  image: postgres:17-alpine
  # Atomic requests need prepared transactions, and the default allows none.
  command: [postgres, -c, max_prepared_transactions=100]
  restart: unless-stopped
  environment:
    POSTGRES_DB: app
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    APP_PASSWORD: ${APP_PASSWORD:?set it in .env}
  healthcheck: &health # Over TCP, since the server that loads the sample data listens only on its socket.
    test: [CMD, pg_isready, --host=127.0.0.1, --username=app, --dbname=app]
    interval: 5s
    timeout: 5s
    start_period: 60s

x-sample: &sample ./deploy/compose/shard.sql:/docker-entrypoint-initdb.d/shard.sql:ro

x-replica: &replica
  build: .
  restart: unless-stopped
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ['no-new-privileges:true']
  # Longer than the drain (30 s) and the flush of notices (5 s) together.
  stop_grace_period: 45s
  depends_on:
    journal: { condition: service_healthy }
    shard1: { condition: service_healthy }
    shard2: { condition: service_healthy }
    shard3: { condition: service_healthy }

x-variables: &variables
  PGFAN_TOKEN: ${PGFAN_TOKEN:?set it in .env}
  APP_PASSWORD: ${APP_PASSWORD:?set it in .env}
  JOURNAL_PASSWORD: ${JOURNAL_PASSWORD:?set it in .env}
  JOURNAL: journal:5432
  SHARD1: shard1:5432
  SHARD2: shard2:5432
  SHARD3: shard3:5432
  PGFAN_NOTICES_SPOOL_DIR: /var/lib/pgfan/spool
  # `reduce` keeps large inputs in temporary files, and the root is read-only.
  TMPDIR: /var/lib/pgfan

# The folder, since a mounted file would stay the old one after an editor replaces it.
x-settings: &settings ./deploy/compose:/etc/pgfan:ro

services:
  # The balancer, at which callers reach pgfan.
  pgfan:
    image: haproxy:2.6-alpine
    command: [haproxy, -f, /deploy/compose/haproxy-base.cfg, -f, /deploy/haproxy-journal.cfg]
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    stop_grace_period: 45s
    ports: ['127.0.0.1:7432:7432']
    environment:
      PGFAN_LISTEN: 0.0.0.0:7432
      PGFAN_REPLICA_A: replica-a:7432
      PGFAN_REPLICA_B: replica-b:7432
      # Docker's own name server.
      PGFAN_DNS: 127.0.0.11:53
    volumes: ['./deploy:/deploy:ro']
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, 'http://127.0.0.1:7432/readyz']
      interval: 5s
      timeout: 5s
      start_period: 30s
    depends_on: [replica-a, replica-b]

  replica-a:
    <<: *replica
    environment: { <<: *variables, PGFAN_INSTANCE: a }
    volumes: [*settings, 'pgfan:/var/lib/pgfan']
  replica-b:
    <<: *replica
    environment: { <<: *variables, PGFAN_INSTANCE: b }
    volumes: [*settings, 'pgfan-b:/var/lib/pgfan']

  journal:
    <<: *shard
    environment:
      POSTGRES_DB: journal
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      JOURNAL_PASSWORD: ${JOURNAL_PASSWORD:?set it in .env}
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --host=127.0.0.1, --username=pgfan, --dbname=journal]
    volumes:
      - ./deploy/compose/journal.sql:/docker-entrypoint-initdb.d/journal.sql:ro
      - journal:/var/lib/postgresql/data

  shard1:
    <<: *shard
    volumes: [*sample, 'shard1:/var/lib/postgresql/data']
  shard2:
    <<: *shard
    volumes: [*sample, 'shard2:/var/lib/postgresql/data']
  shard3:
    <<: *shard
    volumes: [*sample, 'shard3:/var/lib/postgresql/data']

volumes:
  pgfan:
  pgfan-b:
  journal:
  shard1:
  shard2:
  shard3:
