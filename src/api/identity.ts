// What GET /v1/whoami answers.
/* eslint @typescript-eslint/no-empty-object-type: ['error', { allowInterfaces: 'with-single-extends' }] */
import { ACCESS_LEVELS } from '../config/types.js';
import { named, oneOf } from './common.js';
import { array, boolean, string, type Infer } from './json-schema.js';

export const identity = named('Identity', {
  /** The token's name, or `anonymous` where there are no tokens. */
  name: string({ description: "The token's name, or `anonymous` where there are no tokens." }),
  access: oneOf(ACCESS_LEVELS),
  /** The names, groups and globs that it may use. */
  targets: array(string(), { description: 'The names, groups and globs that it may use.' }),
  /** Whether the service has a journal, which `atomic` needs. */
  journal: boolean({ description: 'Whether the service has a journal, which `atomic` needs.' }),
});
export interface Identity extends Infer<typeof identity> {}
