export { createClient } from './client/client.js';
export type * from './client/types.js';
export { createGateway } from './embed.js';
