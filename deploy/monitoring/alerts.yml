# Prometheus's alerts for pgfan; see docs/monitoring.md.
# What all replicas see alike is one alert for their `job`. What one replica suffers alone also names its `instance`.
groups:
  - name: pgfan-service
    rules:
      - alert: PgfanDown
        expr: max by (job) (up{job=~"pgfan.*"}) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No replica of {{ $labels.job }} answers.
          description: >-
            Ask a replica for /healthz. If it answers, Prometheus's page of targets says why the scrape fails, and a
            401 means a wrong token. Otherwise read the end of pgfan's log, and start it again.

      - alert: PgfanReplicaDown
        expr: up{job=~"pgfan.*"} == 0 and on (job) max by (job) (up{job=~"pgfan.*"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The replica {{ $labels.instance }} does not answer, but others do.
          description: >-
            Read the end of its log, and start it again. Its sessions are lost. With a journal, the other replicas
            have taken its jobs over.

      - alert: PgfanNotScraped
        expr: absent(up{job=~"pgfan.*"})
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Prometheus scrapes no job whose name starts with "pgfan".
          description: Add or rename the scrape job. Until then, no alert tells you that pgfan is down.

      - alert: PgfanRestarting
        expr: resets(process_cpu_seconds_total{job=~"pgfan.*"}[30m]) >= 3
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} has restarted {{ $value }} times in 30 minutes.'
          description: >-
            Read its log from before a restart. If the kernel killed it for memory, give it more, or lower
            limits.totalResponseBytes and jobs.keepBytes.

      - alert: PgfanProcessDied
        expr: increase(pgfan_process_restarts_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: A child process of {{ $labels.instance }} has died, and was replaced.
          description: >-
            The queries and clients that it served were cut off, and their SQL may have committed. pgfan's log says how
            it ended. If the kernel killed it for memory, note that the limits on memory apply to each process.

      - alert: PgfanReloadFailed
        expr: pgfan_reload_failing > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} refused its new settings, and runs on the old ones.'
          description: >-
            Find "the settings were not reloaded" in its log, mend the file, and send SIGHUP again. Do not restart it
            first, since it may not start on that file.

      - alert: PgfanReplicasDisagree
        expr: max by (job) (pgfan_targets) != min by (job) (pgfan_targets)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The replicas of {{ $labels.job }} have different numbers of targets.
          description: >-
            A request reaches different databases on different replicas. Compare `pgfan connections --url URL` for
            each, give them the same settings, and reload them all. A PUT or DELETE of a connection changes only one.

      - alert: PgfanInternalErrors
        expr: increase(pgfan_http_problems_total{code="internal_error"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} has answered 500 in the last 15 minutes.'
          description: This is a fault in pgfan. Find the error's stack in its log, and report it.

  - name: pgfan-fleet
    rules:
      - alert: PgfanServerDown
        expr: max by (job) (pgfan_servers_down) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'Postgres servers that {{ $labels.job }} cannot reach: {{ $value }}.'
          description: >-
            Their targets fail at once. The console's Fleet view names them, and `pgfan check` tries each connection
            and suggests a fix. If only one replica reports it, look at that replica's network.

      - alert: PgfanServerFull
        expr: pgfan_servers_full > 0 and pgfan_pool_waiting > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} has used up the budget of a server, and targets wait.'
          description: >-
            Run `pgfan activity --all --blockers`, and cancel what holds the backends. If the work is sound and the
            server has room, raise its servers[].maxConnections and reload.

      - alert: PgfanDiscoveryFailing
        expr: max by (job) (pgfan_discovery_failing) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'Connections of {{ $labels.job }} whose discovery fails: {{ $value }}.'
          description: >-
            Fan-outs and migrations miss any new tenant. The console's Fleet view gives the cause. Mend it, and run
            `pgfan connections refresh NAME`.

      - alert: PgfanTargetsPaused
        expr: pgfan_targets_paused > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: 'Targets that have been paused for 30 minutes on {{ $labels.instance }}: {{ $value }}.'
          description: >-
            Their work waits until its deadline. A pause stays even if its request timed out. If nobody is working on
            them, run `pgfan connections resume NAME --url URL` for this replica.

  - name: pgfan-work
    rules:
      - alert: PgfanUnknownOutcomes
        expr: sum by (job) (increase(pgfan_target_outcomes_total{status="unknown"}[30m])) > 0
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.job }} could not tell whether some SQL committed.'
          description: >-
            Find the audit lines with `targets.unknown`, and look at the data of those targets before anyone sends the
            SQL again. A request with `once` is safe to repeat. This alert ends by itself, but the doubt does not.

      - alert: PgfanTargetsFailing
        # The second condition keeps a few mistyped queries on an idle service quiet.
        expr: >-
          sum by (job) (rate(pgfan_target_outcomes_total{status=~"error|timeout"}[5m]))
          / sum by (job) (rate(pgfan_target_outcomes_total[5m])) > 0.1
          and sum by (job) (increase(pgfan_fanouts_total{status!="ok"}[5m])) > 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $value | humanizePercentage }} of the targets of {{ $labels.job }} fail or time out.'
          description: >-
            The audit lines name the callers and the targets. If one caller fails everywhere, look at its SQL. If all
            callers fail on the same targets, run `pgfan check` and `pgfan activity --all --blockers`.

      - alert: PgfanJobFailed
        expr: sum by (job) (increase(pgfan_fanouts_total{kind="job", status!="ok"}[30m])) > 0
        labels: { severity: info }
        annotations:
          summary: A job of {{ $labels.job }} has failed on some target, or was canceled.
          description: >-
            Find it with `pgfan jobs --all --since 1h`. Once the cause is gone, `pgfan jobs retry --all ID` runs the
            targets that are safe to run again.

      - alert: PgfanScheduleMissed
        expr: sum by (job, reason) (increase(pgfan_schedule_times_missed_total[30m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A schedule of {{ $labels.job }} started no job ({{ $labels.reason }}).
          description: >-
            `pgfan schedules --all` and the log name it. For "skipped", its last job still runs, so wait or cancel that.
            For "refused", mend the cause in the log. `pgfan schedules run --all NAME` makes up for the time.

  - name: pgfan-journal
    rules:
      - alert: PgfanJournalDown
        expr: max by (job) (pgfan_journal_up) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No replica of {{ $labels.job }} reaches the journal.
          description: >-
            Jobs, schedules and atomic commits have stopped, and prepared transactions keep their locks. Queries go on.
            Bring the journal's database back; `pgfan check` says what fails. pgfan then resumes without a restart.

      - alert: PgfanReplicaLostJournal
        expr: pgfan_journal_up == 0 and on (job) max by (job) (pgfan_journal_up) == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} cannot reach the journal, but other replicas can.'
          description: >-
            The others have taken its jobs over. Run `pgfan check` on its machine, and see that the balancer sends jobs
            only where /readyz?journal=true answers 200.

      - alert: PgfanPreparedTransactionStuck
        # Every replica reports the whole journal, but one that has lost it reports what it last saw.
        expr: >-
          max by (job) (
            pgfan_prepared_transactions_oldest_seconds and pgfan_prepared_transactions > 0 and pgfan_journal_up == 1
          ) > 300
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: An atomic transaction of {{ $labels.job }} has been unfinished for {{ $value | humanizeDuration }}.
          description: >-
            It holds its locks and stops VACUUM. `pgfan transactions` names the pending targets and the latest error.
            Bring those servers back, and run `pgfan transactions recover`. Do not finish one by hand against its outcome.

  - name: pgfan-capacity
    rules:
      - alert: PgfanRefusingRequests
        expr: rate(pgfan_http_problems_total{code="queue_full"}[2m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} keeps answering 429.'
          description: >-
            Each 429 names the limit that was reached. Run `pgfan activity --all --blockers`, and cancel the work that is
            stuck. If none is, raise that limit or add a replica.

      - alert: PgfanQueueNearlyFull
        expr: pgfan_queued_targets / pgfan_queued_targets_limit > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The queue of {{ $labels.instance }} is {{ $value | humanizePercentage }} full.
          description: >-
            At limits.queuedTargets, requests get a 429. Look for a paused connection, and for blocked work with
            `pgfan activity --all --blockers`.

      - alert: PgfanAnswerMemoryNearlyFull
        expr: pgfan_answer_bytes / pgfan_answer_limit_bytes > 0.9
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Answers take {{ $value | humanizePercentage }} of their memory on {{ $labels.instance }}.
          description: >-
            At limits.totalResponseBytes, the largest results fail with 54000. Find the large or unread ones with
            `pgfan activity --all`. Have their callers stream NDJSON or set maxRows, or raise the limit.

      - alert: PgfanOverloaded
        expr: pgfan_event_loop_delay_seconds{quantile="0.99"} > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The main thread of {{ $labels.instance }} runs {{ $value | humanizeDuration }} late.
          description: >-
            Every caller waits that much longer. If pgfan uses a whole core for each of its `processes`, add some, or a
            replica. If it uses less, something else takes the CPU, so raise pgfan's CPU weight or limit, or move it.

      - alert: PgfanOutOfDescriptors
        expr: increase(pgfan_descriptor_shortages_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} is short of file descriptors.'
          description: >-
            It closes idle backends, makes logins wait and may turn clients away. Raise `ulimit -n`, or LimitNOFILE
            under systemd.

      - alert: PgfanAcceptQueueOverflows
        expr: rate(pgfan_listen_overflows_total[2m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The kernel keeps dropping new connections where {{ $labels.instance }} runs.
          description: >-
            The count covers every listener in its network namespace, so find the full one with `ss -lnt`. If it is
            pgfan's, raise http.backlog or wire.backlog, and net.core.somaxconn.

  - name: pgfan-logs
    rules:
      - alert: PgfanSinkDown
        expr: pgfan_notices_sink_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} cannot write notices to the sink {{ $labels.sink }}.'
          description: >-
            Queries go on, and notices wait until the buffer and the spool are full. pgfan's log gives the cause. Mend
            it, and pgfan catches up by itself.

      - alert: PgfanSpoolNearlyFull
        expr: pgfan_notices_spool_bytes / ignoring (sink) group_left () (pgfan_notices_spool_limit_bytes > 0) > 0.75
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The spool of {{ $labels.sink }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} full.
          description: >-
            Once it is full, notices are lost. Mend the sink, or find the noisy targets in the console's Notices view
            and raise their `notices.log` level.

      - alert: PgfanNoticesDropped
        expr: increase(pgfan_notices_dropped_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} has lost notices for the sink {{ $labels.sink }}.'
          description: >-
            The gap lines in that sink name the targets and the cause. Raise the `notices.log` level of noisy targets,
            or add a spool, or raise notices.bufferBytes.

      - alert: PgfanLogDropped
        expr: increase(pgfan_log_dropped_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} has lost lines of its own log, which has the audit lines.'
          description: Whatever reads its stderr is stuck or too slow. Restart that reader, or send stderr to a file.
