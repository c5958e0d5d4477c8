// What surrounds every view: the menu, the theme and the keyboard.

import { logOut, may, queryString } from "./lib/api.js";
import { h, patch, replace } from "./lib/dom.js";
import { toast, toasts } from "./lib/forms.js";
import { failures, reasonOf } from "./lib/live.js";
import { parameter } from "./lib/router.js";
import { button } from "./lib/widgets.js";
import { clusterBanner } from "./views/nodes.js";

const MENU = {
  "": ["Overview"],
  Messaging: ["Queues", "Exchanges", "Bindings", "Routing", "Unroutable"],
  Clients: ["Connections", "Channels", "Consumers"],
  Settings: ["Vhosts", "Users", "Permissions", "Policies", "Definitions"],
};
const FOR_ADMINISTRATORS = ["Users", "Permissions", "Definitions"];
const THEMES = ["auto", "light", "dark"];
const THEME_KEY = "leveret.theme";

const root = document.documentElement;
root.dataset.theme = localStorage.getItem(THEME_KEY) ?? "auto";

function themeButton() {
  const element = button(`Theme: ${root.dataset.theme}`, next, "quiet");
  function next() {
    const theme = THEMES[(THEMES.indexOf(root.dataset.theme ?? "") + 1) % THEMES.length];
    localStorage.setItem(THEME_KEY, (root.dataset.theme = theme));
    replace(element, `Theme: ${theme}`);
  }
  return element;
}

/** The chosen vhost goes along from view to view. @param {string} section */
function menu(section) {
  const entry = (/** @type {string} */ label) => {
    const href = `#/${label.toLowerCase()}${queryString({ vhost: parameter("vhost") })}`;
    const isOffered = may("administrator") || !FOR_ADMINISTRATORS.includes(label);
    return isOffered && h("a", { href, "aria-current": label.toLowerCase() === section && "page" }, label);
  };
  return Object.entries(MENU).map(([group, labels]) => [group && h("small", {}, group), ...labels.map(entry)]);
}

/** @param {Session} who */
export function shell(who) {
  const [nav, main] = [h("nav", { "aria-label": "Main" }), h("main", { tabindex: -1, class: "stack" })];
  const brand = h("a", { class: "brand", href: "#/" }, h("img", { src: "console/icon.svg", alt: "" }), "leveret");
  const leave = button(`Log out ${who.name}`, () => logOut().catch((error) => toast(reasonOf(error))), "quiet");
  const skip = h("button", { class: "skip", onclick: () => main.focus() }, "Skip to content");
  replace(document.body, skip, h("aside", {}, brand, nav, h("footer", {}, themeButton(), leave)), main, toasts);
  return {
    /** @param {string} section @param {import("./lib/dom.js").Content} content */
    show(section, content) {
      patch(nav, menu(section));
      replace(main, failures, clusterBanner(), content);
      nav.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
      main.focus({ preventScroll: true });
      scrollTo(0, 0);
    },
  };
}

addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  const isTyping = document.activeElement?.matches("input, textarea, select, dialog *");
  if (event.key === "/" && search instanceof HTMLInputElement && !isTyping) {
    event.preventDefault();
    search.focus();
    search.select();
  }
});
