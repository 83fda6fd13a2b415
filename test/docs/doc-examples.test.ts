import { expect, test } from 'vitest';
import { examplesIn, runExamples } from '../support/doc-examples.js';

const page = (...blocks: [info: string, code: string][]) =>
  blocks.map(([info, code]) => `\`\`\`${info}\n${code}\n\`\`\`\n`).join('\n');

test('sh blocks share one shell, and other blocks are skipped', async () => {
  const examples = examplesIn(
    page(
      ['sh', 'word=kept'],
      ['sh not-run', 'false'],
      ['sql', 'false'],
      ['sh', 'echo $word'],
      ['text', 'kept'],
    ),
  );
  expect(examples.map(({ prints }) => prints)).toEqual([undefined, 'kept\n']);
  expect(await runExamples(examples)).toEqual(['', 'kept\n']);
});

test('only the blocks that directly follow an example are its output', () => {
  const markdown = page(['sh', 'a'], ['text', 'out'], ['text stderr', 'err'], ['sh', 'b'], ['jsonc', '{}']);
  expect(examplesIn(`${markdown}\nOther words.\n\n${page(['text', 'unrelated'])}`)).toMatchObject([
    { prints: 'out\n', reports: 'err\n', answers: undefined },
    { prints: undefined, reports: undefined, answers: '{}\n' },
  ]);
});

test.each(['false | cat', 'echo $never_set', 'exit 0'])(
  '%s fails the page, naming its line',
  async (code) => {
    const examples = examplesIn(page(['sh', 'true'], ['sh', code], ['sh', 'true']));
    await expect(runExamples(examples)).rejects.toThrow('line 6');
  },
);
