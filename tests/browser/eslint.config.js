// `run` starts it at the repository's root, so that the dashboard's script is within reach.
import js from '@eslint/js';
import globals from 'globals';

export default [
  js.configs.recommended,
  { languageOptions: { globals: globals.browser } },
  { files: ['tests/**'], languageOptions: { globals: globals.node } },
];
