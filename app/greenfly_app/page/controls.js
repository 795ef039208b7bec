/** Fills the forms from GET /models and GET /attacks. An empty control means the server's default. */
import { getJson } from "./api.js";
import { $, el } from "./dom.js";

const PLACED = ["model", "attack", "target"];
let models = [];
let attacks = [];
let sharedFields = {};

const chosen = (list, select) => list.find((each) => each.name === $(select).value);
const choice = (name, checked) => el("label", {}, el("input", { type: "checkbox", value: name, checked }), ` ${name}`);
export const ticked = (box) => [...$(box).querySelectorAll(":checked")].map((input) => input.value);

function readable(name, value, norm) {
  // An L∞ budget is used in whole levels, rounded down.
  if (name === "epsilon" && norm === "linf" && typeof value === "number") return `${Math.floor(255 * value + 0.01)}/255`;
  return String(value ?? "automatic");
}

function control(name, schema) {
  const attributes = { id: `field-${name}`, name };
  const options = schema.type === "boolean" ? [schema.default, !schema.default] : schema.enum;
  const input = options
    ? el("select", attributes, options.map((value) => el("option", { value: value === schema.default ? "" : value, selected: value === schema.default }, String(value))))
    : el("input", { ...attributes, autocomplete: "off", list: { defence: "defences", survive: "jpegs", label: "classes" }[name] });
  const label = el("label", { for: attributes.id }, name.replaceAll("_", " "));
  return el("div", { class: "field", "data-field": name }, label, input, el("small", {}, schema.description));
}

function showDefaults() {
  const attack = chosen(attacks, "#attack");
  const own = chosen(models, "#model").defaults ?? {};
  const norm = $("#field-norm")?.value || own[attack.name]?.norm || attack.parameters.norm.default;
  const defaults = { ...($("#target").value && attack.targeted_defaults), ...attack.norm_defaults[norm], ...own[attack.name], ...own[`${attack.name}:${norm}`] };
  for (const input of $("#parameters").querySelectorAll("input")) {
    input.placeholder = readable(input.name, defaults[input.name] ?? attack.parameters[input.name].default, norm);
  }
}

function showModel() {
  const { classes = [], summary, error } = chosen(models, "#model");
  const counts = new Map();
  for (const name of classes) counts.set(name.toLowerCase(), (counts.get(name.toLowerCase()) ?? 0) + 1);
  // A name that is shared is sent as its index.
  const option = (name, index) => el("option", counts.get(name.toLowerCase()) > 1 ? { value: `index:${index}`, label: name } : { value: name });
  $("#classes").replaceChildren(el("option", { value: "least_likely" }), ...classes.map(option));
  $("#model-summary").textContent = error ?? summary ?? "Still loading.";
  $("#target").value = $("#field-label").value = "";
}

function showAttack() {
  const attack = chosen(attacks, "#attack");
  const others = ticked("#compare");
  $("#attack-summary").textContent = attack.summary;
  const open = Object.entries(attack.parameters).filter(([, schema]) => schema.enum?.length !== 1);
  $("#parameters").replaceChildren(...open.map(([name, schema]) => control(name, schema)));
  $("#compare").replaceChildren(...attacks.filter((each) => each !== attack).map(({ name }) => choice(name, others.includes(name))));
}

export const isShared = (name) => name in sharedFields;

export async function buildControls() {
  [{ models }, { attacks, fields: sharedFields }] = await Promise.all([getJson("/models"), getJson("/attacks")]);
  const options = (list) => list.map(({ name }) => el("option", {}, name));
  $("#model").append(...options(models));
  $("#dataset-model").append(...options(models));
  $("#attack").append(...options(attacks));
  $("#dataset-attacks").append(...attacks.map(({ name }) => choice(name, ["fgsm", "pgd", "lattice"].includes(name))));
  const unplaced = Object.entries(sharedFields).filter(([name]) => !PLACED.includes(name));
  $("#shared").append(...unplaced.map(([name, schema]) => control(name, schema)));
  $("#model").addEventListener("change", showModel);
  $("#attack").addEventListener("change", showAttack);
  $("#photo-form").addEventListener("change", showDefaults);
  showModel();
  showAttack();
  showDefaults();
}
