/** The controls that both forms are made of. An empty control means the server's default. */
import { catalogue, classNames, modelNamed } from "./catalogue.js";
import { el, fill } from "./dom.js";
import { suggest } from "./suggest.js";
import { NORMS, capitalised } from "./words.js";

const LABELS = {
  label: "True class",
  target: "Target class",
  adaptive: "The attacker knows of the defence",
  transfer_to: "Also try the result on",
  resolution: "Size of the result",
  survive: "Must survive",
  bit_depth: "Bits used, in a 16-bit image",
  limit: "Images to use",
  first_label: "Label indices start at",
  unlabelled: "Go on without labels",
};
const WORDS = { true: "yes", false: "no", model: "the model's input", original: "the photo's own" };
const asOptions = (...values) => values.map((value) => ({ value, words: value }));

/** Lets a field suggest what it takes, if that is known. `more` are further targets. */
export function addSuggestions(input, more = []) {
  const classes = () => classNames(modelNamed(input.form.elements.model.value));
  const options = {
    label: classes,
    target: () => [...asOptions("least_likely", ...more), ...classes()],
    defence: () => asOptions("noise:0.05", "blur:1", "jpeg:75", "bits:4"),
    survive: () => asOptions("web", "jpeg:75", "jpeg:90"),
    transfer_to: () => asOptions(...catalogue.models.map(({ name }) => name)),
    surrogates() {
      const earlier = input.value.match(/.*,\s*/)?.[0] ?? "";
      const usable = catalogue.models.filter(({ name, gives }) => gives === "gradients" && name !== input.form.elements.model.value);
      return asOptions(...usable.map(({ name }) => earlier + name));
    },
  }[input.name];
  if (options) suggest(input, options);
}

/** A labelled control for a field's JSON Schema. */
export function control(prefix, name, schema, moreTargets) {
  const attributes = { id: `${prefix}-${name}`, name };
  const usual = schema.default ?? (schema.type === "boolean" ? false : undefined);
  const values = schema.type === "boolean" ? [usual, !usual] : schema.enum;
  const option = (value) => el("option", { value: value === usual ? "" : value, selected: value === usual }, WORDS[value] ?? value);
  const input = values ? el("select", attributes, values.map(option)) : el("input", { ...attributes, autocomplete: "off", placeholder: usual });
  const label = el("label", { for: attributes.id }, LABELS[name] ?? capitalised(name.replaceAll("_", " ")));
  const field = el("div", { class: "field", "data-field": name }, label, input, el("small", {}, schema.description));
  addSuggestions(input, moreTargets);
  return field;
}

/** Replaces a list's options, and keeps the chosen one if it is still there. */
export function setOptions(select, pairs) {
  const chosen = select.value;
  if ([...select.options].map((option) => `${option.value},${option.text}`).join() === pairs.map(([value, words]) => `${value},${words ?? value}`).join()) return;
  fill(select, pairs.map(([value, words]) => el("option", { value, selected: value === chosen }, words ?? value)));
}

export const showModels = (select) => setOptions(select, catalogue.models.map(({ name, status }) => [name, status === "ready" ? name : `${name} (${status})`]));

/** Hides a group of fields and leaves it out of the request, or brings it back with what was typed in it. */
export const setApplies = (fieldset, applies) => Object.assign(fieldset, { hidden: !applies, disabled: !applies });

/** Offers the `norms`, and says which one an empty choice means. */
export function showNorms(select, norms, usual) {
  setApplies(select.closest("fieldset"), norms.length > 1);
  if (norms.length > 1) setOptions(select, [["", usual ? `default (${NORMS[usual]})` : "each attack's own"], ...norms.map((norm) => [norm, NORMS[norm]])]);
}

export const ticked = (box) => [...box.querySelectorAll(":checked:enabled")].map((input) => input.value);
export const tick = (box, names) => box.querySelectorAll("input").forEach((input) => (input.checked = names.includes(input.value)));
