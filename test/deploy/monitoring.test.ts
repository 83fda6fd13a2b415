import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { describe, expect, test, vi } from 'vitest';
import { stringify } from 'yaml';
import { freePort } from '../../src/local-postgres/free-port.js';
import { apiAt } from '../support/api.js';
import { readPage } from '../support/doc-examples.js';
import { newJournal } from '../support/journal.js';
import { createDatabase } from '../support/postgres.js';
import { serveProcess, tempFolder } from '../support/process.js';
import { eventually, serve } from '../support/service.js';
import { ALERT_CASES, HEALTHY, type Series } from './alert-cases.js';
import {
  DASHBOARD,
  PROMETHEUS,
  PROMTOOL,
  RULES,
  RULES_FILE,
  startPrometheus,
  unknownNamesIn,
} from './prometheus.js';

// Prometheus waits 5 s before its first scrape.
vi.setConfig({ testTimeout: 60_000 });

const promtool = (...args: string[]) =>
  // With Go's default, promtool spends much of its time collecting garbage.
  promisify(execFile)(PROMTOOL!, args, { env: { ...process.env, GOGC: '800' } }).then(
    ({ stdout }) => stdout,
    ({ stdout, stderr }) => expect.fail(stdout + stderr),
  );

const labelsText = (labels: Record<string, string>) =>
  `{${Object.entries(labels)
    .filter(([, value]) => value)
    .map(([name, value]) => `${name}="${value}"`)
    .sort()
    .join(', ')}}`;

test('every alert has a case, a place in the manual, and words that use only its own labels', () => {
  const names = RULES.map(({ alert }) => alert).sort();
  expect(Object.keys(ALERT_CASES).sort()).toEqual(names);
  expect([...new Set(readPage('docs/monitoring.md').match(/\bPgfan[A-Z]\w+/g))].sort()).toEqual(names);
  for (const { alert, labels, annotations } of RULES) {
    expect(['critical', 'warning', 'info']).toContain(labels.severity);
    expect(Object.keys(annotations)).toEqual(['summary', 'description']);
    for (const [, label] of JSON.stringify(annotations).matchAll(/\$labels\.(\w+)/g))
      expect({ job: 'pgfan', ...ALERT_CASES[alert]!.fires[0] }, alert).toHaveProperty(label!);
  }
});

describe.skipIf(!PROMTOOL)('promtool', () => {
  const LAST_MINUTE = 35;

  function inputSeries(changes: Series) {
    const all = new Map<string, string>();
    for (const [series, values] of [...Object.entries(HEALTHY), ...Object.entries(changes)]) {
      const labels = Object.fromEntries(
        [...series.matchAll(/(\w+)="([^"]*)"/g)].map((pair) => pair.slice(1)),
      );
      const last = values.split(' ').at(-1)!;
      const rest = /^[\d.]+$/.test(last) ? ` ${last}x${LAST_MINUTE}` : '';
      for (const instance of ['a', 'b'])
        all.set(series.split('{')[0] + labelsText({ job: 'pgfan', instance, ...labels }), values + rest);
    }
    return [...all].map(([series, values]) => ({ series, values }));
  }

  /** Expects exactly these alerts to have fired by then. */
  const firedBy = (minute: number, alerts: Record<string, string>[]) => ({
    expr: 'group without (alertstate, severity) (count_over_time(ALERTS{alertstate="firing"}[1h]))',
    eval_time: `${minute}m`,
    exp_samples: alerts.map((labels) => ({ labels: labelsText(labels), value: 1 })),
  });

  test('accepts the rules', async () => {
    expect(await promtool('check', 'rules', RULES_FILE)).toContain(`SUCCESS: ${RULES.length} rules found`);
  });

  test('sees each alert fire alone and on time, and stay quiet when it should', async () => {
    const tests = Object.entries(ALERT_CASES).flatMap(([alertname, { fires, when, minute, notWhen }]) => {
      const alerts = fires.map((labels) => ({ alertname, job: 'pgfan', ...labels }));
      return [
        {
          name: alertname,
          input_series: inputSeries(when),
          promql_expr_test: [firedBy(minute - 1, []), firedBy(minute, alerts), firedBy(LAST_MINUTE, alerts)],
        },
        ...notWhen.map((series) => ({
          name: `${alertname} stays quiet`,
          input_series: inputSeries(series),
          promql_expr_test: [firedBy(LAST_MINUTE, [])],
        })),
      ];
    });
    const file = join(tempFolder(), 'cases.yml');
    const suite = { rule_files: [RULES_FILE], tests: tests.map((each) => ({ interval: '1m', ...each })) };
    writeFileSync(file, stringify(suite, { aliasDuplicateObjects: false }));
    expect(await promtool('test', 'rules', file)).toContain('SUCCESS');
  });
});

test.skipIf(!PROMETHEUS)('every query works on a Prometheus that scrapes two replicas', async () => {
  const admin = { name: 'ops', token: 'a-token-for-an-admin', access: 'admin' };
  const scraper = { name: 'prometheus', token: 'a-token-for-prometheus', targets: ['none'] };
  const [db, journal, closedPort] = await Promise.all([createDatabase(), newJournal(), freePort()]);
  const replicas = [];
  for (const [instance, processes] of Object.entries({ a: 1, b: 2 })) {
    const { url } = await (processes > 1 ? serveProcess : serve)({
      instance,
      processes,
      journal,
      auth: { tokens: [admin, scraper] },
      notices: { spool: { dir: join(tempFolder(), 'spool') } },
      connections: [
        { name: 'up', dsn: db.dsn },
        { name: 'down', dsn: `postgres://app@127.0.0.1:${closedPort}/app` },
      ],
    });
    replicas.push(apiAt(url, { authorization: `Bearer ${admin.token}` }));
  }
  const [a, b] = replicas;
  const prometheus = await startPrometheus([a!.url, b!.url], scraper.token);
  await eventually(async () => expect(await prometheus.query('up == 1')).toHaveLength(2));

  for (const replica of replicas) await replica.query({ sql: `do $$ begin raise notice 'hello'; end $$` });
  await a!.call('POST', '/v1/jobs', { targets: '*', sql: 'select 1' });
  await a!.call('POST', '/v1/connections/up/pause');
  await a!.call('GET', '/nowhere');
  await eventually(async () => {
    const { alerts } = await prometheus.get('alerts');
    // The machine's own load may start others.
    const own = alerts.filter(({ labels }: any) => !/Overloaded|AcceptQueue/.test(labels.alertname));
    expect(own.map(({ state, annotations }: any) => `${state}: ${annotations.summary}`).sort()).toEqual([
      'firing: A job of pgfan has failed on some target, or was canceled.',
      'pending: Postgres servers that pgfan cannot reach: 1.',
      `pending: Targets that have been paused for 30 minutes on ${new URL(a!.url).host}: 1.`,
    ]);
    expect(await prometheus.query('rate(pgfan_http_problems_total[1m]) > 0')).toHaveLength(1);
  });

  for (const { alert, expr } of RULES) expect(await unknownNamesIn(prometheus, expr), alert).toEqual([]);

  const withVariables = (query: string) =>
    query
      .replaceAll('$job', 'pgfan')
      .replaceAll('$instance', '.*')
      .replace(/\$__(rate_interval|range)/g, '1m');
  for (const { query } of DASHBOARD.templating.list.filter(({ type }: any) => type === 'query')) {
    const [, selector, label] = /^label_values\((.*), (\w+)\)$/.exec(withVariables(query))!;
    expect(await unknownNamesIn(prometheus, `group by (${label}) (${selector})`), query).toEqual([]);
  }
  const queries = DASHBOARD.panels.flatMap((panel: any) => panel.targets ?? []);
  for (const { expr, legendFormat = '' } of queries) {
    expect(await unknownNamesIn(prometheus, withVariables(expr)), expr).toEqual([]);
    const series = await prometheus.query(withVariables(expr));
    const legends = series.map(({ metric }) =>
      legendFormat.replace(/\{\{(\w+)\}\}/g, (_: string, label: string) => metric[label]),
    );
    expect(legends, expr).not.toEqual([]);
    expect(legends.join(), expr).not.toContain('undefined');
    expect(new Set(legends).size, `the replicas' lines of ${expr} differ in name`).toBe(legends.length);
  }

  const mistakes = {
    'rate(pgfan_nothing_total[1m]) > 0': 'pgfan_nothing_total',
    'up == 1 or pgfan_targets{target="up"}': 'pgfan_targets{target="up"}',
    'pgfan_fanouts_total{state!="ok"}': 'state ok',
    'pgfan_fanouts_total{status=~"error|failed"}': 'status failed',
    'sum by (server) (pgfan_servers_down)': 'server',
  };
  for (const [query, name] of Object.entries(mistakes))
    expect(await unknownNamesIn(prometheus, query)).toEqual([name]);
});
