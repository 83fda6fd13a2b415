// The program of a child process. The primary starts it, and tells it everything else.
import { tuneHeapGrowth } from '../src/telemetry/heap-growth.js';
import { Child } from '../src/processes/child.js';

tuneHeapGrowth();
const child = new Child();
// A terminal sends these to the whole process group, and the primary acts on them.
process.on('SIGINT', () => undefined).on('SIGHUP', () => undefined);
process.on('SIGTERM', () => child.primary.tell('retire'));
