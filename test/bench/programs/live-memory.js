// Makes the process behind this inspector address collect its garbage, and prints its memoryUsage().
import { once } from 'node:events';

const socket = new WebSocket(process.argv[2]);
await once(socket, 'open');

async function call(method, params) {
  socket.send(JSON.stringify({ id: 1, method, params }));
  const [{ data }] = await once(socket, 'message');
  const { result, error } = JSON.parse(data);
  if (error) throw new Error(`${method}: ${error.message}`);
  return result;
}

// Buffers that one collection frees are counted until the next.
await call('HeapProfiler.collectGarbage');
await call('HeapProfiler.collectGarbage');
const { result } = await call('Runtime.evaluate', { expression: 'JSON.stringify(process.memoryUsage())' });
process.stdout.write(result.value, () => process.exit());
