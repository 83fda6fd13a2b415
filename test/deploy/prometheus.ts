// The shipped rules and dashboard, and a real Prometheus on the shipped configuration.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { parse, stringify } from 'yaml';
import { freePort } from '../../src/local-postgres/free-port.js';
import { tempFolder } from '../support/process.js';
import { findProgram, projectFile } from '../support/programs.js';

export const PROMETHEUS = findProgram('prometheus');
export const PROMTOOL = findProgram('promtool');

const read = (name: string) => parse(readFileSync(projectFile(`deploy/monitoring/${name}`), 'utf8'));

export const RULES_FILE = projectFile('deploy/monitoring/alerts.yml');
export const RULES: any[] = read('alerts.yml').groups.flatMap((group: any) => group.rules);
export const DASHBOARD = read('dashboard.json');

export type Prometheus = Awaited<ReturnType<typeof startPrometheus>>;

/** Only the addresses and the intervals differ from the shipped configuration. */
export async function startPrometheus(urls: string[], token: string) {
  const folder = tempFolder();
  const config = read('prometheus.yml');
  config.global = { scrape_interval: '1s', evaluation_interval: '1s' };
  config.scrape_configs[0].static_configs = [{ targets: urls.map((url) => new URL(url).host) }];
  writeFileSync(join(folder, 'prometheus.yml'), stringify(config));
  writeFileSync(join(folder, 'pgfan.token'), token);
  copyFileSync(RULES_FILE, join(folder, 'alerts.yml'));

  const address = `127.0.0.1:${await freePort()}`;
  const flags = [
    `--config.file=${folder}/prometheus.yml`,
    `--storage.tsdb.path=${folder}/data`,
    `--web.listen-address=${address}`,
    '--log.level=error',
  ];
  const child = spawn(PROMETHEUS!, flags, { stdio: ['ignore', 'ignore', 'inherit'] });
  const exited = once(child, 'close');
  onTestFinished(async () => void (child.kill('SIGKILL'), await exited));

  async function get(path: string, query: Record<string, string> = {}) {
    const response = await fetch(`http://${address}/api/v1/${path}?${new URLSearchParams(query)}`);
    const { data, error } = (await response.json()) as any;
    if (error) throw new Error(error);
    return data;
  }
  const query = async (
    query: string,
  ): Promise<{ metric: Record<string, string>; value: [number, string] }[]> =>
    (await get('query', { query })).result;
  return { get, query };
}

const GROUPING = /\b(?:by|without|on|ignoring|group_left|group_right)\s*\(([^)]*)\)/g;
const SELECTOR = /(?<![\w.])(?!(?:and|or|unless|bool)\b)([a-z_]\w*)\b(?!\s*\()(\{[^}]*\})?/gi;

/**
 * Says what `query` names that Prometheus has no series for. Prometheus itself takes a wrong name for an empty result,
 * which is also what a quiet alert gives.
 */
export async function unknownNamesIn(prometheus: Prometheus, query: string): Promise<string[]> {
  await prometheus.query(query);
  const unknown: string[] = [];
  const labelsSeen = new Set<string>();
  const selectors = query.replace(GROUPING, '').replace(/\[\w+\]/g, '');
  for (const [selector, name, matchers = ''] of selectors.matchAll(SELECTOR)) {
    const series = await prometheus.query(selector);
    if (series.length === 0) unknown.push(selector);
    for (const { metric } of series) for (const label of Object.keys(metric)) labelsSeen.add(label);
    // A selector has series even if it excludes a value that does not exist, or has one among its alternatives.
    for (const [, label, operator, value] of matchers.matchAll(/(\w+)(=~|!~|!=)"([^"]*)"/g)) {
      for (const choice of /^[\w|]+$/.test(value!) ? value!.split('|') : [value]) {
        const one = `${name}{${label}!="", ${label}${operator === '!=' ? '=' : '=~'}"${choice}"}`;
        if ((await prometheus.query(one)).length === 0) unknown.push(`${label} ${choice}`);
      }
    }
  }
  const grouped = [...query.matchAll(GROUPING)].flatMap(([, labels]) => labels!.match(/\w+/g) ?? []);
  return [...unknown, ...grouped.filter((label) => !labelsSeen.has(label))];
}
