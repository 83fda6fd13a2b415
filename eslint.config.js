import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import reactHooks from 'eslint-plugin-react-hooks';
import typescript from 'typescript-eslint';
import { noImportCycle } from './scripts/no-import-cycle.js';

// A folder may import from its own line and the lines below it, never from one above.
const layers = [
  ['cli', 'app', 'embed', 'index'],
  ['processes'],
  ['doors'],
  ['http', 'listener'],
  ['analysis'],
  ['client'],
  ['local-postgres'],
  ['gateway'],
  ['api'],
  ['notices', 'workers'],
  ['pool'],
  ['connection'],
  ['wire', 'values', 'conninfo', 'sql'],
  ['config', 'telemetry', 'errors'],
];

const filesOf = (part) => (part === 'workers' ? ['workers/**'] : [`src/${part}/**`, `src/${part}.ts`]);

const importDirections = layers.slice(1).map((layer, index) => {
  const above = layers.slice(0, index + 1).flat();
  const upward = {
    regex: `^(\\.\\./)+(src/)?(${above.join('|')})(/|\\.js$)|^\\./app\\.js$`,
    message: 'Imports point down the layers listed in eslint.config.js.',
  };
  return {
    files: layer.flatMap(filesOf),
    rules: { 'no-restricted-imports': ['error', { patterns: [upward] }] },
  };
});

const beyondClient = {
  regex: '^(?!node:|\\./)',
  allowTypeImports: true,
  message: 'The client loads nothing but Node and its own folder.',
};

const beyondPublicApi = {
  regex: '^node:|^(\\.\\./)+(cli|http|listener|gateway|pool|connection|config|wire|telemetry)/',
  message: 'The console runs in a browser, on the public API alone.',
};

export default defineConfig(
  { ignores: ['dist/'] },
  js.configs.recommended,
  typescript.configs.recommended,
  {
    files: ['src/**/*.{ts,tsx}', 'workers/**/*.ts'],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    plugins: { pgfan: { rules: { 'no-import-cycle': noImportCycle } } },
    rules: {
      'pgfan/no-import-cycle': 'error',
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/switch-exhaustiveness-check': [
        'error',
        { considerDefaultExhaustiveForUnions: true },
      ],
      eqeqeq: 'error',
    },
  },
  {
    files: ['test/**'],
    rules: { '@typescript-eslint/no-explicit-any': 'off', 'no-undef': 'off' },
  },
  importDirections,
  // These threads run parts of the front door and of the gateway, which start them by their files' names.
  {
    files: ['workers/child-process.ts', 'workers/request.ts', 'workers/load.ts', 'workers/settings.ts'],
    rules: { 'no-restricted-imports': 'off' },
  },
  {
    files: ['src/console/**'],
    plugins: { 'react-hooks': reactHooks },
    rules: {
      'react-hooks/rules-of-hooks': 'error',
      'react-hooks/exhaustive-deps': 'error',
      'no-restricted-imports': ['error', { patterns: [beyondPublicApi] }],
    },
  },
  {
    files: ['src/client/**'],
    rules: {
      '@typescript-eslint/no-restricted-imports': ['error', { patterns: [beyondClient] }],
      // `import { type X }` still loads its module, and the rule above does not see `import()`.
      '@typescript-eslint/no-import-type-side-effects': 'error',
      'no-restricted-syntax': ['error', { selector: 'ImportExpression', message: beyondClient.message }],
    },
  },
);
