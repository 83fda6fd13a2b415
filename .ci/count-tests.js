// Prints "N passed, N failed[, N skipped]" from Vitest's JSON report.
import console from 'node:console';
import { existsSync, readFileSync } from 'node:fs';
import process from 'node:process';

const reportFile = process.argv[2];
if (!existsSync(reportFile)) {
  console.error('Vitest left no report.');
  process.exit(1);
}
const report = JSON.parse(readFileSync(reportFile, 'utf8'));

// A file that fails to load, or in a hook, has no failed test to show for it.
const brokenFiles = report.testResults.filter(
  (file) => file.status === 'failed' && !file.assertionResults.some((test) => test.status === 'failed'),
);
const failed = report.numFailedTests + brokenFiles.length;
const skipped = report.numPendingTests + report.numTodoTests;
console.log(`${report.numPassedTests} passed, ${failed} failed${skipped ? `, ${skipped} skipped` : ''}`);
