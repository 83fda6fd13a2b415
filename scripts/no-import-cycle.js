// An ESLint rule against import cycles. The published rules for this pass over `import type`, and this one does not.
import { existsSync, readFileSync } from 'node:fs';
import { dirname, relative, resolve } from 'node:path';
import ts from 'typescript';

/** The imports of each file, with the text that they were read from. */
const scanned = new Map();

function importsOf(file, text = readFileSync(file, 'utf8')) {
  if (scanned.get(file)?.text !== text) {
    const imports = ts
      .preProcessFile(text)
      .importedFiles.filter(({ fileName }) => fileName.startsWith('.'))
      .flatMap(({ fileName, pos }) =>
        ['.ts', '.tsx'].map((suffix) => ({
          file: resolve(dirname(file), fileName.replace(/\.js$/, suffix)),
          pos,
        })),
      )
      .filter((each) => existsSync(each.file));
    scanned.set(file, { text, imports });
  }
  return scanned.get(file).imports;
}

/** The files from `file` to `goal`, if its imports lead there. */
function pathTo(goal, file, seen) {
  if (file === goal) return [file];
  if (seen.has(file)) return undefined;
  seen.add(file);
  for (const next of importsOf(file)) {
    const path = pathTo(goal, next.file, seen);
    if (path) return [file, ...path];
  }
  return undefined;
}

export const noImportCycle = {
  meta: { type: 'problem', messages: { cycle: 'This import is circular: {{path}}' } },
  create: (context) => ({
    Program() {
      const { filename, sourceCode, cwd } = context;
      const seen = new Set();
      for (const { file, pos } of importsOf(filename, sourceCode.text)) {
        const path = pathTo(filename, file, seen)?.map((each) => relative(cwd, each));
        if (path)
          context.report({
            loc: sourceCode.getLocFromIndex(pos),
            messageId: 'cycle',
            data: { path: path.join(' -> ') },
          });
      }
    },
  }),
};
