import { testExamples } from '../support/doc-examples.js';

testExamples('docs/cli.md');
