# The variables come from docker-compose.yml.
auth:
  tokens:
    - name: admin
      token: ${PGFAN_TOKEN}
      access: admin
journal:
  dsn: postgres://pgfan:${JOURNAL_PASSWORD:uri}@${JOURNAL}/journal
defaults:
  # For the pooler, once `wire` turns the listener on.
  pool: { settings: follow }
connections:
  - name: shard1
    dsn: postgres://app:${APP_PASSWORD:uri}@${SHARD1}/app
    groups: [shards]
  - name: shard2
    dsn: postgres://app:${APP_PASSWORD:uri}@${SHARD2}/app
    groups: [shards]
  - name: shard3
    dsn: postgres://app:${APP_PASSWORD:uri}@${SHARD3}/app
    groups: [shards]
