import type { DriftOptions } from '../../analysis/drift/catalog-reader.js';
import type { ClientFlags } from '../open-client.js';

export interface DriftFlags extends ClientFlags, DriftOptions {
  format?: 'table' | 'json';
}
