# pgfan beside three Postgres shards; see docs/deployment.md.
name: pgfan

x-shard: &shard
  image: postgres:17-alpine
  restart: unless-stopped
  environment:
    POSTGRES_DB: app
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    APP_PASSWORD: ${APP_PASSWORD:?set it in .env}
  healthcheck:
    # Over TCP, since the server that loads the sample data listens only on its socket.
    test: [CMD, pg_isready, --host=127.0.0.1, --username=app, --dbname=app]
    interval: 5s
    timeout: 5s
    start_period: 60s

x-sample: &sample ./deploy/compose/shard.sql:/docker-entrypoint-initdb.d/shard.sql:ro

services:
  pgfan:
    build: .
    restart: unless-stopped
    init: true
    read_only: true
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    # Longer than the drain (30 s) and the flush of notices (5 s) together.
    stop_grace_period: 45s
    ports: ['127.0.0.1:7432:7432']
    environment:
      PGFAN_TOKEN: ${PGFAN_TOKEN:?set it in .env}
      APP_PASSWORD: ${APP_PASSWORD:?set it in .env}
      SHARD1: shard1:5432
      SHARD2: shard2:5432
      SHARD3: shard3:5432
      PGFAN_NOTICES_SPOOL_DIR: /var/lib/pgfan/spool
      # `reduce` keeps large inputs in temporary files, and the root is read-only.
      TMPDIR: /var/lib/pgfan
    volumes:
      # The folder, since a mounted file would stay the old one after an editor replaces it.
      - ./deploy/compose:/etc/pgfan:ro
      - pgfan:/var/lib/pgfan
    depends_on:
      shard1: { condition: service_healthy }
      shard2: { condition: service_healthy }
      shard3: { condition: service_healthy }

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
  shard1:
  shard2:
  shard3:
