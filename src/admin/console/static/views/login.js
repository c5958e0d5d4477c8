import { logIn } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { form, input, submit } from "../lib/forms.js";

const REFUSED = "The name or the password is wrong, or this user may not log in from here.";

export function login() {
  const fields = [
    input("Username", "username", { required: true, autocomplete: "username", autocapitalize: "none" }),
    input("Password", "password", { type: "password", autocomplete: "current-password" }),
  ];
  const element = form(fields, submit("Log in"), (values) =>
    logIn(values.text("username"), values.text("password")).catch((error) => {
      throw error.code === "not_authorized" ? new Error(REFUSED) : error;
    }),
  );
  const brand = h("h1", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "leveret");
  return h("main", { class: "login" }, h("div", { class: "card" }, brand, element));
}
