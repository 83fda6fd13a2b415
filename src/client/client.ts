import { clientOver } from './methods.js';
import { networkTransport } from './network.js';
import { NodeSender } from './node-sender.js';
import type { Client, ClientOptions } from './types.js';

/** A client of the service at `url`. It needs no closing: idle sockets do not keep a process alive. */
export function createClient(options: ClientOptions): Client {
  return clientOver(new NodeSender(networkTransport(options)));
}
