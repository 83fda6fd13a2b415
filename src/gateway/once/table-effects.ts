// What a request's own SQL shows that it does to pgfan_applied, as a dump of a database that has used `once` does.
import { parseSearchPath } from '../../sql/quote.js';
import { Tokenizer } from '../../sql/tokenizer.js';
import type { Step } from '../plan/round.js';

export interface TableEffects {
  /** The SQL names the table, or drops or renames what may hold it. */
  mayReplace: boolean;
  /** The schemas in which the SQL creates the table without having dropped it. */
  createsIn: Set<string>;
}

const MAY_REPLACE = /pgfan_applied|\bdrop\s+(?:schema|owned)\b|\balter\s+schema\b/i;
const TABLE_COMMAND =
  /^(?:(create)\s+table|drop\s+table(?:\s+if\s+exists)?)\s+("(?:[^"]|"")+"|[^\s."]+)\."?pgfan_applied\b/i;
const DROP_SCHEMA = /^drop\s+schema(?:\s+if\s+exists)?\s+(.*)/is;

export function tableEffectsOf(steps: Step[]): TableEffects {
  const suspects = steps.filter(({ text }) => MAY_REPLACE.test(text));
  const createsIn = new Set<string>();
  const dropped = new Set<string>();
  for (const { text } of suspects) {
    const statement = text.slice(new Tokenizer(text, { standardStrings: true }).next()?.start);
    const [, creates, name = DROP_SCHEMA.exec(statement)?.[1] ?? ''] = TABLE_COMMAND.exec(statement) ?? [];
    for (const schema of parseSearchPath(name))
      if (!dropped.has(schema)) (creates ? createsIn : dropped).add(schema);
  }
  return { mayReplace: suspects.length > 0, createsIn };
}
