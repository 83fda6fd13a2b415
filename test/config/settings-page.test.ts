// The tables in docs/settings.md come from the schema. To renew them: npx vitest run test/config --update
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { format, resolveConfig } from 'prettier';
import { expect, test } from 'vitest';
import {
  commonSinkSchema,
  connectionSchema,
  rootSchema,
  scheduleSchema,
  serverSchema,
  sinkSchemas,
  tokenSchema,
  wireUserSchema,
} from '../../src/config/schema.js';
import { settingsOf, type SettingSchema } from '../../src/config/setting.js';
import { load } from './files.js';

const PAGE = fileURLToPath(new URL('../../docs/settings.md', import.meta.url));

const code = (text: string | undefined) => (text ? `\`${text}\`` : '');
const defaultOf = (setting: SettingSchema) => (setting.default === null ? 'required' : code(setting.default));

function meaningOf({ doc, format }: SettingSchema) {
  const values = /^one of .*|from \S+ to [^\s,]+/.exec(format)?.[0];
  return values ? `${doc} ${values[0].toUpperCase()}${values.slice(1)}.` : doc;
}

function table(header: string[], rows: string[][]) {
  return [header, header.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

const listTable = (schema) =>
  table(
    ['Key', 'Default', 'Meaning'],
    settingsOf(schema).map(([key, setting]) => [code(key), defaultOf(setting), meaningOf(setting)]),
  );

const rootKeys = new Map(settingsOf(rootSchema));
const tables: Record<string, string> = {
  keys: table(
    ['Key', 'Default', 'Variable', 'Meaning'],
    [...rootKeys].map(([key, setting]) => [
      code(key),
      defaultOf(setting),
      code(setting.env),
      meaningOf(setting),
    ]),
  ),
  connections: table(
    ['Key', 'Default', 'Meaning'],
    settingsOf(connectionSchema)
      .filter(([key]) => !rootKeys.has(`defaults.${key}`))
      .map(([key, setting]) => [code(key), defaultOf(setting), meaningOf(setting)]),
  ),
  servers: listTable(serverSchema),
  tokens: listTable(tokenSchema),
  schedules: listTable(scheduleSchema),
  users: listTable(wireUserSchema),
  sinks: table(
    ['Sink', 'Key', 'Default', 'Meaning'],
    Object.entries({ any: commonSinkSchema, ...sinkSchemas }).flatMap(([type, schema]) =>
      settingsOf(schema).map(([key, setting]) => [type, code(key), defaultOf(setting), meaningOf(setting)]),
    ),
  ),
};

test('the tables match the schema', async () => {
  const marked = /(<!-- generated from src\/config\/schema\.ts: (\w+) -->).*?(<!-- end -->)/gs;
  const page = readFileSync(PAGE, 'utf8');
  expect([...page.matchAll(marked)].map((match) => match[2])).toEqual(Object.keys(tables));

  const renewed = page.replace(marked, (_, open, name, close) => `${open}\n\n${tables[name]}\n\n${close}`);
  await expect(await format(renewed, { ...(await resolveConfig(PAGE)), filepath: PAGE })).toMatchFileSnapshot(
    PAGE,
  );
});

test('the example loads', () => {
  const example = /```yaml\n(.*?)```/s.exec(readFileSync(PAGE, 'utf8'))![1];
  expect(load(example, { env: { EU1_PASSWORD: 'a@b' } }).connections[0].dsn).toContain(':a%40b@');
});
