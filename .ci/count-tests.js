// Prints "N passed, N failed[, N skipped]" from Vitest's JSON reports, and names each failure on stderr.
import console from 'node:console';
import { existsSync, readFileSync } from 'node:fs';
import { relative } from 'node:path';
import process from 'node:process';

const MESSAGE_CHARACTERS = 400;

/** Repeats a failure in short, since the end of a long log may be all that is kept. */
function printFailure(file, title, message = '') {
  const summary = message.replace(/\s+/g, ' ').slice(0, MESSAGE_CHARACTERS);
  console.error(`FAILED: ${relative('.', file.name)} > ${title}\n  ${summary}`);
}

let [passed, failed, skipped] = [0, 0, 0];
for (const reportFile of process.argv.slice(2)) {
  if (!existsSync(reportFile)) {
    console.error(`Vitest left no report in ${reportFile}.`);
    process.exitCode = 1;
    failed++;
    continue;
  }
  const report = JSON.parse(readFileSync(reportFile, 'utf8'));
  // A file that fails to load, or in a hook, has no failed test to show for it.
  const brokenFiles = report.testResults.filter(
    (file) => file.status === 'failed' && !file.assertionResults.some((test) => test.status === 'failed'),
  );
  for (const file of brokenFiles) printFailure(file, 'the file itself', file.message);
  for (const file of report.testResults) {
    for (const test of file.assertionResults)
      if (test.status === 'failed') printFailure(file, test.fullName, test.failureMessages[0]);
  }
  passed += report.numPassedTests;
  failed += report.numFailedTests + brokenFiles.length;
  skipped += report.numPendingTests + report.numTodoTests;
}
console.log(`${passed} passed, ${failed} failed${skipped ? `, ${skipped} skipped` : ''}`);
