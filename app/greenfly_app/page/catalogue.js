/** The served models and attacks, and the banner that says when the server cannot work. */
import { call, getJson, patiently, pause } from "./api.js";
import { $ } from "./dom.js";

const CHECK_SECONDS = 3;

/** It sends "change" when the models have changed, as when one has finished loading. */
export const catalogue = Object.assign(new EventTarget(), { models: [], attacks: [], fields: {} });
export const modelNamed = (name) => catalogue.models.find((each) => each.name === name) ?? { name };

/** The names of those that it takes. One that gives no gradients has `decision` first, as that is its default. */
export function attacksOf({ attacks = catalogue.attacks.map(({ name }) => name) }) {
  return attacks.includes("lattice") ? attacks : attacks.toSorted((a, b) => (b === "decision") - (a === "decision"));
}

export const attackNamed = (name) => catalogue.attacks.find((each) => each.name === name);

/** The names to suggest for a model's classes. Where two share a name, each gets one of its own. */
export function classNames({ classes = [], synonyms = {} }) {
  const namesakes = Map.groupBy(classes, (name) => name.toLowerCase());
  return classes.map((name, index) => {
    if (index in synonyms) return { value: synonyms[index], words: synonyms[index] };
    return namesakes.get(name.toLowerCase()).length > 1 ? { value: `index:${index}`, words: `${name} (class ${index})` } : { value: name, words: name };
  });
}

/** An attack's default parameters, on this model and in this norm. */
export function defaultsOf(attack, { defaults = {} }, chosenNorm, targeted, web) {
  const own = Object.fromEntries(Object.entries(attack.parameters).map(([name, schema]) => [name, schema.default]));
  const norm = attack.parameters.norm.enum.includes(chosenNorm) ? chosenNorm : (defaults[attack.name]?.norm ?? own.norm);
  return { ...own, ...(targeted && attack.targeted_defaults), ...attack.norm_defaults[norm], ...defaults[attack.name], ...defaults[`${attack.name}:${norm}`], ...(web && norm === "l2" && attack.web_defaults), norm };
}

export async function loadCatalogue() {
  watchServer();
  Object.assign(catalogue, ...(await patiently(() => Promise.all([getJson("/models"), getJson("/attacks")]))));
}

async function watchServer() {
  for (let before = ""; ; await pause(CHECK_SECONDS)) {
    const trouble = await call("/readyz", { signal: AbortSignal.timeout(10_000) }).then(() => "", (error) => error.message);
    Object.assign($("#server-state"), { hidden: !trouble, textContent: `${trouble} This page keeps trying.` });
    if (trouble !== before || catalogue.models.some((model) => model.status === "loading")) refreshModels(trouble !== before);
    before = trouble;
  }
}

async function refreshModels(serverChanged) {
  const states = () => catalogue.models.map(({ name, status }) => `${name} ${status}`).join();
  const earlier = states();
  if (!earlier) return;
  Object.assign(catalogue, await getJson("/models").catch(() => ({})));
  if (serverChanged || states() !== earlier) catalogue.dispatchEvent(new Event("change"));
}
