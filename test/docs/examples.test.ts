// A new page's examples are run without anyone asking, unless a test elsewhere runs them.
import { examplesIn, readPage, testExamples } from '../support/doc-examples.js';
import { filesUnder, PAGES } from './manual.js';

const tests = filesUnder('test', '.test.ts').map(readPage).join('');
const hasOwnTest = (page: string) =>
  [`testExamples('${page}'`, `examplesIn(readPage('${page}'`].some((call) => tests.includes(call));

for (const page of PAGES) {
  if (examplesIn(readPage(page)).length > 0 && !hasOwnTest(page)) testExamples(page);
}
