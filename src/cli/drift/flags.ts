import type { ClientFlags } from '../open-client.js';

export interface DriftFlags extends ClientFlags {
  target?: string[];
  exclude?: string[];
  schema?: string[];
  columnOrder?: boolean;
  concurrency?: number;
  timeout?: number;
  targetTimeout?: number;
  format?: 'table' | 'json';
}
