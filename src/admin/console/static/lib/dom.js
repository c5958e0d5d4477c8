// Building the page. Strings only ever become text nodes, so nothing that a client has named can become markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | (Leaf | Leaf[])[]} Content */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/** Control characters, and those that reorder or hide text. Tabs and line ends are left alone. */
const INVISIBLE = /(?![\t\n]|\r\n)[\p{Cc}\p{Bidi_Control}\u200b\ufeff]/gu;

/** @param {string} text */
export function visible(text) {
  return text.replace(INVISIBLE, (character) => {
    const code = character.charCodeAt(0);
    return code < 0x20 ? String.fromCharCode(0x2400 + code) : `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

/** @param {Content[]} content @returns {Node[]} */
function nodes(content) {
  const leaves = content.flat(2).filter((leaf) => leaf || leaf === 0);
  return leaves.map((leaf) => (leaf instanceof Node ? leaf : new Text(visible(String(leaf)))));
}

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Content[]} content */
function build(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(content));
  return element;
}

/** @template {keyof HTMLElementTagNameMap} Tag @param {Tag} tag @param {Attributes} attributes @param {Content[]} content */
export function h(tag, attributes = {}, ...content) {
  return build(document.createElement(tag), attributes, content);
}

/** @template {keyof SVGElementTagNameMap} Tag @param {Tag} tag @param {Attributes} attributes @param {Content[]} content */
export function svg(tag, attributes = {}, ...content) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);
}

/** @param {Element} parent @param {Content[]} content */
export function replace(parent, ...content) {
  parent.replaceChildren(...nodes(content));
}

/**
 * Like `replace`, but changes only what differs, so that focus and selected text outlast a refresh. The content may
 * have click handlers, and no other state.
 * @param {Element} parent @param {Content[]} content
 */
export function patch(parent, ...content) {
  reconcile(parent, nodes(content));
}

/** @param {Element} parent @param {Node[]} wanted */
function reconcile(parent, wanted) {
  const present = [...parent.childNodes];
  for (const surplus of present.slice(wanted.length)) surplus.remove();
  wanted.forEach((node, index) => {
    const old = present.at(index);
    if (!old) parent.append(node);
    else if (old instanceof Element && node instanceof Element && old.tagName === node.tagName) imitate(old, node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
}

/** @param {Element} old @param {Element} model */
function imitate(old, model) {
  for (const name of old.getAttributeNames()) if (!model.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of model.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  Reflect.set(old, "onclick", Reflect.get(model, "onclick"));
  reconcile(old, [...model.childNodes]);
}
