// Prints "N passed, N failed[, N skipped]" from Vitest's JSON reports.
import console from 'node:console';
import { existsSync, readFileSync } from 'node:fs';
import process from 'node:process';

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
  passed += report.numPassedTests;
  failed += report.numFailedTests + brokenFiles.length;
  skipped += report.numPendingTests + report.numTodoTests;
}
console.log(`${passed} passed, ${failed} failed${skipped ? `, ${skipped} skipped` : ''}`);
