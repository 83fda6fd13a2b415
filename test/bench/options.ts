import { parseArgs } from 'node:util';
import { ISOLATION_INPUTS } from './isolation/inputs.js';
import { PEER_NAMES, type PeerName } from './peer.js';

export interface BenchOptions {
  scenarios: string[];
  /** The peers to run, which always include pgfan. */
  peers: PeerName[];
  /** The inputs of `isolation` to run, if not all. */
  inputs?: string[];
  /** Lets the server of `isolation` use every core. */
  shareCores: boolean;
  /** Raises the CPU weight of pgfan in `isolation`. */
  cpuWeight: boolean;
  rounds?: number;
  /** The seed of the soak's first round. */
  seed: number;
  quick: boolean;
  charts: boolean;
  markdown?: string;
  cpuProf?: string;
  help: boolean;
}

export const OPTIONS_HELP = `
  --peers A,B      Run only these beside pgfan: ${PEER_NAMES.slice(1).join(', ')}
  --inputs A,B     Run only these inputs of isolation
  --share-cores    In isolation, do not keep the server off the first core
  --cpu-weight     In isolation, give pgfan the CPU weight of nine backends (Linux, as root)
  --rounds N       Time this many rounds in each comparison, or soak with this many seeds
  --seed N         Start the soak with this seed
  --quick          Shrink the sizes, to see that it all works; the figures are not for quoting
  --markdown FILE  Write the tables there as well
  --charts         Draw the charts into docs/ (with --quick, into a temporary folder)
  --cpu-prof DIR   Run pgfan under Node's profiler, with a folder in DIR for each scenario`;

export function readOptions(args: string[]): BenchOptions {
  const { values, positionals } = parseArgs({
    args,
    options: {
      peers: { type: 'string', default: PEER_NAMES.join() },
      inputs: { type: 'string' },
      'share-cores': { type: 'boolean', default: false },
      'cpu-weight': { type: 'boolean', default: false },
      rounds: { type: 'string' },
      seed: { type: 'string', default: '1' },
      quick: { type: 'boolean', default: false },
      markdown: { type: 'string' },
      charts: { type: 'boolean', default: false },
      'cpu-prof': { type: 'string' },
      help: { type: 'boolean', default: false },
    },
    allowPositionals: true,
  });
  const {
    peers,
    rounds,
    seed,
    'cpu-prof': cpuProf,
    'share-cores': shareCores,
    'cpu-weight': cpuWeight,
    ...plain
  } = values;
  if (rounds !== undefined && !/^[1-9]\d*$/.test(rounds)) {
    throw new Error('--rounds must be a whole number above 0');
  }
  if (!/^\d+$/.test(seed)) throw new Error('--seed must be a whole number');
  const inputs = values.inputs?.split(',');
  const unknownInput = inputs?.find((name) => !ISOLATION_INPUTS.some((input) => input.name === name));
  if (unknownInput !== undefined) throw new Error(`there is no input "${unknownInput}"`);
  const named = peers.split(',');
  const unknown = named.find((name) => !PEER_NAMES.includes(name as PeerName));
  if (unknown !== undefined) throw new Error(`there is no peer "${unknown}"`);
  return {
    ...plain,
    scenarios: positionals,
    peers: PEER_NAMES.filter((name) => name === 'pgfan' || named.includes(name)),
    rounds: rounds === undefined ? undefined : Number(rounds),
    inputs,
    shareCores,
    cpuWeight,
    seed: Number(seed),
    cpuProf,
  };
}
