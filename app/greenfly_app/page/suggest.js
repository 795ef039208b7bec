/** A text field that suggests values as one types. */
import { el, fill } from "./dom.js";

const MOST = 30;
const plain = (words) => words.toLowerCase().replace(/[\s_-]+/g, " ").trim();

/** The whole name comes first, then names that start so or have a word that does, then those that only contain it. */
function matching(options, typed) {
  const rank = (words) => [words === typed, words.startsWith(typed), ` ${words}`.includes(` ${typed}`), words.includes(typed)].indexOf(true);
  const ranked = options.map((option) => [rank(plain(option.words)), option]).filter(([place]) => place >= 0);
  return ranked.sort(([a], [b]) => a - b).slice(0, MOST).map(([, option]) => option);
}

/** `optionsNow` returns objects with the `value` to enter and the `words` to show. */
export function suggest(input, optionsNow) {
  const list = el("ul", { id: `${input.id}-options`, role: "listbox", class: "suggestions", tabindex: -1 });
  Object.assign(input, { role: "combobox", autocomplete: "off", ariaAutoComplete: "list" }).setAttribute("aria-controls", list.id);
  input.after(list);
  let [shown, active] = [[], -1];

  function show(options, place = -1) {
    [shown, active] = [options, place];
    const item = (option, at) => el("li", { id: `${list.id}-${at}`, role: "option", "aria-selected": String(at === place), onclick: () => pick(option) }, option.words);
    fill(list, options.map(item));
    input.ariaExpanded = !(list.hidden = !options.length);
    input.setAttribute("aria-activedescendant", list.children[place]?.id ?? "");
    (list.children[place] ?? list).scrollIntoView({ block: "nearest" });
  }
  const open = (place) => show(matching(optionsNow(), plain(input.value)), place);
  function pick({ value }) {
    input.value = value;
    for (const type of ["input", "change"]) input.dispatchEvent(new Event(type, { bubbles: true }));
    show([]);
  }

  list.addEventListener("mousedown", (event) => event.preventDefault()); // The field keeps the focus.
  for (const type of ["input", "click"]) input.addEventListener(type, () => open());
  input.addEventListener("blur", () => show([]));
  input.addEventListener("keydown", (event) => {
    if (event.key === "ArrowDown") open(Math.min(active + 1, Math.max(shown.length - 1, 0)));
    else if (event.key === "ArrowUp") open(Math.max(active - 1, 0));
    else if (event.key === "Escape") show([]);
    else if (event.key === "Enter" && shown[active]) pick(shown[active]);
    else return void (event.key === "Enter" && show([]));
    event.preventDefault();
  });
  show([]);
}
