import { testExamples } from '../support/doc-examples.js';

testExamples('docs/jobs.md');
testExamples('docs/sessions.md');
