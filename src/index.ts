export { createClient } from './client/client.js';
export { PgfanError } from './client/error.js';
export type * from './client/types.js';
export { createGateway } from './embed.js';
