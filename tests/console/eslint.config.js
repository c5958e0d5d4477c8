import js from "@eslint/js";
import globals from "globals";

const MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"];

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "prefer-const": "error",
      "no-restricted-globals": ["error", "name", "event", "open", "close", "confirm", "status"],
      "no-restricted-properties": ["error", ...MARKUP.map((property) => ({ property, message: "Set text with h()." }))],
    },
  },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
];
