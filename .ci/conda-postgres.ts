// Prints the bin directory of conda-forge's Postgres of the given major version, installing it if need be.
import { messageOf } from '../src/errors.js';
import { condaPostgres } from '../src/local-postgres/conda.js';

const interruption = new AbortController();
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => interruption.abort());

try {
  const options = { signal: interruption.signal, onProgress: console.error };
  const installation = await condaPostgres(Number(process.argv[2]), options);
  if (!installation) throw new Error('none of micromamba, mamba and conda is on PATH');
  console.log(installation.binDir);
} catch (error) {
  console.error(messageOf(error));
  process.exitCode = 1;
}
