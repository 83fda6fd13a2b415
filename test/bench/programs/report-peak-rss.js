// Loaded into a command with --import: prints its peak RSS as it exits.
import { writeSync } from 'node:fs';
import { isMainThread } from 'node:worker_threads';
import { ownPeakRssKb } from '../../support/peak-rss.js';

if (isMainThread) process.on('exit', () => writeSync(1, `peak RSS kB ${ownPeakRssKb()}\n`));
