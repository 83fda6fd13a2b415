import { testExamples } from '../support/doc-examples.js';
import { newJournal } from '../support/journal.js';

testExamples('docs/atomic.md', { journal: await newJournal() });
