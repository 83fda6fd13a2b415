// What the route of servers answers.
/* eslint @typescript-eslint/no-empty-object-type: ['error', { allowInterfaces: 'with-single-extends' }] */
import { named, names } from './common.js';
import { array, boolean, integer, nullable, optional, string, type Infer } from './json-schema.js';

export const server = named('Server', {
  /** Its host and port. Only an admin gets it. */
  address: optional(string({ description: 'Its host and port. Only an admin gets it.' })),
  /** The caller's connections there. A `discover` connection stands for all that it finds. */
  connections: { ...names, description: "The caller's connections there." },
  /** The budget of backends, or null until a login has shown the server's `max_connections`. */
  maxConnections: nullable(integer(), { description: 'The budget of backends, or null until it is known.' }),
  open: integer({ description: 'Backends that are open, opening or closing, for any caller.' }),
  busy: integer({ description: 'The part of the budget that is in use, by any caller.' }),
  full: boolean({ description: 'Its whole budget is in use.' }),
  down: boolean({ description: 'It did not answer the latest login.' }),
  /** Why it is down. Only an admin gets it. */
  error: optional(string({ description: 'Why it is down. Only an admin gets it.' })),
});
export interface Server extends Infer<typeof server> {}

export const serverList = named('ServerList', { servers: array(server) });
export interface ServerList extends Infer<typeof serverList> {}
