// Reads Flyway's settings for one file, which it keeps beside it as NAME.sql.conf.
import { readTextFile } from '../../config/text-file.js';
import { SetupError } from '../../errors.js';
import { LINE_END } from '../query/sql-source.js';

export interface ScriptConfig {
  executeInTransaction?: boolean;
  placeholderReplacement?: boolean;
}

/** Throws for a setting that pgfan would not honour. */
export function readScriptConfig(path: string): ScriptConfig {
  const config: ScriptConfig = {};
  for (const [index, text] of readTextFile(path).split(LINE_END).entries()) {
    const line = text.trim();
    if (/^(?:$|[#!]|encoding\s*[=:]\s*utf-?(?:8|16(?:le|be)?)$|shouldExecute\s*[=:]\s*true$)/i.test(line))
      continue;
    const [, key, value = ''] = /^(\w+)\s*[=:]\s*(true|false)$/i.exec(line) ?? [];
    if (key !== 'executeInTransaction' && key !== 'placeholderReplacement')
      throw new SetupError(
        `${path}:${index + 1}: pgfan cannot honour "${line.slice(0, 100)}"; it knows executeInTransaction and placeholderReplacement, as true or false`,
      );
    config[key] = value.toLowerCase() === 'true';
  }
  return config;
}
