export const $ = (selector) => document.querySelector(selector);

const present = (children) => children.flat().filter((child) => child !== false && child != null);

/** Builds an element. Strings become text nodes, so no name from a user is ever parsed as HTML. */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

export const fill = (element, ...children) => element.replaceChildren(...present(children));
export const card = (...children) => el("div", { class: "card" }, ...children);
export const row = (...children) => el("div", { class: "row" }, ...children);
export const quiet = (...children) => el("span", { class: "quiet" }, ...children);
export const button = (words, onclick, attributes = {}) => el("button", { type: "button", onclick, ...attributes }, words);
export const errorNote = (words) => el("p", { class: "error", role: "alert" }, words);
export const announce = (words) => ($("#announcer").textContent = words);

export function table(headings, rows) {
  const head = el("tr", {}, headings.map((heading) => el("th", { scope: "col" }, heading)));
  const body = rows.map((values) => el("tr", {}, values.map((value) => el("td", {}, value))));
  return el("div", { class: "scroll" }, el("table", {}, el("thead", {}, head), el("tbody", {}, body)));
}

/** Shows a file in an image element, and frees the one that it showed before. */
export function showBlob(image, blob) {
  URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(blob);
}
