export const $ = (selector) => document.querySelector(selector);

/** Builds an element. Strings become text nodes, so no name from a user is ever parsed as HTML. */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child !== false && child != null));
  return element;
}

export function table(headings, rows) {
  const head = el("tr", {}, headings.map((heading) => el("th", { scope: "col" }, heading)));
  return el("div", { class: "scroll" }, el("table", {}, el("thead", {}, head), el("tbody", {}, rows)));
}

export const cells = (...values) => values.map((value) => el("td", {}, value));
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const figure = (value) => value.toLocaleString("en", value < 1000 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
export const announce = (words) => ($("#announcer").textContent = words);
export const errorNote = (words) => el("p", { class: "error", role: "alert" }, words);

export function clearErrors(form) {
  form.querySelectorAll(".error").forEach((note) => note.remove());
  form.querySelectorAll("[aria-invalid]").forEach((input) => input.removeAttribute("aria-invalid"));
}

/** Puts the server's words beside the field that they are about. */
export function showError(form, error) {
  const named = (name) => [...form.querySelectorAll("[data-field]")].find((each) => each.dataset.field === name);
  const field = named(error.field) ?? named("*");
  const note = field.appendChild(errorNote(error.message));
  note.id = `${form.id}-error`;
  field.closest("details")?.setAttribute("open", "");
  const input = field.querySelector("input, select");
  input?.setAttribute("aria-invalid", "true");
  input?.setAttribute("aria-errormessage", note.id);
  input?.focus();
}
