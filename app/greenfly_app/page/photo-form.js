/** The form for one photo. */
import { getFile, post } from "./api.js";
import { attackNamed, attacksOf, catalogue, defaultsOf, modelNamed } from "./catalogue.js";
import { $, button, el, fill, quiet, showBlob } from "./dom.js";
import { addSuggestions, control, setApplies, setOptions, showModels, showNorms, tick, ticked } from "./fields.js";
import { JobForm, refusal } from "./form.js";
import { paintOn } from "./painter.js";
import { samplesFor } from "./samples.js";
import { NORMS, percent, size } from "./words.js";

const PLACED = ["model", "attack", "target", "epsilon", "norm", "surrogates"];
const GIVES = { gradients: "", scores: "It gives scores but no gradients.", labels: "It gives only its top class." };
const unplaced = (schemas) => Object.entries(schemas).filter(([name]) => !PLACED.includes(name));
const model = () => modelNamed($("#model").value);
const chosenAttacks = () => [$("#attack").value, ...ticked($("#compare"))].map(attackNamed);
const takesBudget = (attack) => "epsilon" in attack.parameters;
const takesTargetImage = (attack) => attack.starts_from_target && Boolean($("#target").value);
const defaults = (attack) => defaultsOf(attack, model(), $("#norm:enabled")?.value, Boolean($("#target").value), $("#field-survive").value === "web");

let form, shownAttack;
let [photo, targetImage, mask] = [null, null, null];
let predicting = new AbortController();

/** The chosen photo and the model's top classes for it, if it has answered. It sends "change". */
export const preview = Object.assign(new EventTarget(), { predictions: null });

function refresh() {
  const offered = attacksOf(model());
  setOptions($("#attack"), offered.map((name) => [name]));
  const attack = attackNamed($("#attack").value);
  $("#model-summary").textContent = model().error ?? (model().summary ? `${model().summary} ${GIVES[model().gives]}` : "It is still loading.");
  $("#attack-summary").textContent = attack.summary;
  for (const input of $("#compare").querySelectorAll("input")) input.parentElement.hidden = input.disabled = input.value === attack.name || !offered.includes(input.value);
  showNorms($("#norm"), attack.parameters.norm.enum, defaultsOf(attack, model()).norm);
  const budgeted = chosenAttacks().find(takesBudget);
  setApplies($("#epsilon").parentElement, budgeted);
  if (budgeted) $("#epsilon").placeholder = size(defaults(budgeted).epsilon, defaults(budgeted).norm);
  const needsSurrogates = chosenAttacks().some((each) => "surrogates" in each.parameters);
  setApplies($("#surrogates").parentElement, needsSurrogates);
  setApplies($("#target-image").closest("fieldset"), chosenAttacks().some(takesTargetImage));
  for (const group of $("#parameters").querySelectorAll("fieldset")) setApplies(group, group.dataset.attack === attack.name);
  const inputs = $("#parameters").querySelectorAll("input:enabled");
  for (const input of inputs) input.placeholder = defaults(attack)[input.name] ?? "automatic";
  $("#parameters").hidden = !inputs.length;
  if (attack.kind === "physical" && shownAttack !== attack) $("#parameters").open = true; // They hold its limits.
  shownAttack = attack;
}

/** The other attacks get the first one's budget, so that the comparison is fair. */
function requestsFor(fields) {
  const [first, ...others] = chosenAttacks();
  const budgeted = chosenAttacks().find(takesBudget);
  const budget = budgeted && { epsilon: fields.epsilon ?? $("#epsilon").placeholder, norm: defaults(budgeted).norm };
  const shared = Object.fromEntries(Object.entries(fields).filter(([name]) => name in catalogue.fields));
  const special = (attack) => ({ surrogates: "surrogates" in attack.parameters && fields.surrogates, target_image: takesTargetImage(attack) && targetImage });
  const beside = others.map((attack) => {
    const [norms, own] = [attack.parameters.norm.enum, { ...shared, ...special(attack), attack: attack.name }];
    if (!takesBudget(attack)) return { ...own, norm: norms.includes(fields.norm) && fields.norm };
    if (!norms.includes(budget.norm)) throw refusal("norm", `${attack.name} has no ${NORMS[budget.norm]} budget, so it cannot share this one.`);
    return { ...own, ...budget };
  });
  return [{ ...fields, ...special(first), epsilon: takesBudget(first) && fields.epsilon }, ...beside];
}

async function start(fields) {
  if (!photo) throw refusal("image", "Choose a photo first.");
  const jobs = [];
  try {
    for (const request of requestsFor(fields)) jobs.push(await post("/attack", { image: photo, mask, ...request }));
  } catch (error) {
    for (const { id } of jobs) post(`/jobs/${id}/cancel`, {}); // Or they would run twice once the field is mended.
    throw error;
  }
  return jobs.map(({ id }) => id);
}

async function predict() {
  predicting.abort();
  const { signal } = (predicting = new AbortController());
  const show = (predictions, words) => {
    $("#prediction").textContent = words;
    Object.assign(preview, { predictions, model: model(), source: $("#preview").src }).dispatchEvent(new Event("change"));
  };
  if (!photo) return;
  show(null, "Asking the model…");
  try {
    const { model, defence, bit_depth } = form.fields;
    const { predictions } = await post("/predict", { image: photo, model, defence, bit_depth }, { signal });
    const sureness = modelNamed(model).gives === "labels" ? "" : `, ${percent(predictions[0].probability)}`;
    show(predictions, `The model sees ${predictions[0].label}${sureness}`);
  } catch (error) {
    if (signal.aborted) return;
    show(null, "");
    if (error.status < 500) form.showError(error);
  }
}

async function showSamples() {
  const asked = model();
  fill($("#samples"));
  const files = asked.status === "ready" ? await samplesFor(asked).catch(() => []) : [];
  if (asked !== model()) return;
  const offer = (file) => button(`Try a sample: ${file.name.split(".")[0]}`, () => usePhoto(file), { class: "link" });
  const few = asked.classes?.length <= 12 && quiet(`It knows ${asked.classes.join(", ")}.`);
  fill($("#samples"), files.length ? files.map(offer) : few);
}

function showPhoto(file, name = file.name) {
  photo = new File([file], name, { type: file.type });
  showBlob($("#preview"), photo);
  $("#photo-name").textContent = name;
  predict();
}

export function usePhoto(file) {
  if (photo) {
    $("#field-label").value = $("#field-region").value = ""; // These were the last photo's.
    showMask(null);
  }
  form.noteEdit("image");
  showPhoto(file);
  location.hash = "#/";
}

function showMask(file, words = "") {
  [mask, $("#mask-name").value, $("#no-mask").hidden] = [file, words, !file];
}

export function useMask(file, words = file?.name) {
  showMask(file, words);
  form.noteEdit("mask");
}

async function paintMask() {
  if ($("#preview").hidden) return form.showError(refusal("mask", "Choose a photo that this browser can show."));
  const painted = await paintOn($("#preview"), mask);
  useMask(painted, painted ? "Only what you painted" : "");
}

export function useTargetImage(file) {
  targetImage = file;
  $("#target-image-name").textContent = `Starts from ${file.name}`;
  form.noteEdit("target_image");
}

/** Fills the form from the first of these jobs, with the rest as its comparison. */
export async function adoptAttacks([job, ...others], address) {
  const shared = (name) => [job, ...others].find((each) => name in each.request)?.sent?.[name];
  tick($("#compare"), others.map((each) => each.request.attack));
  form.adopt({ epsilon: shared("epsilon"), surrogates: shared("surrogates"), ...(job.sent ?? job.request), region: "", model: job.request.model, attack: job.request.attack }, address);
  showSamples();
  const attached = (field) => {
    const holder = [job, ...others].find((each) => each.attached.includes(field));
    return holder && getFile(holder, `${field}.png`);
  };
  const [original, start, allowed] = await Promise.all([getFile(job, "original.png"), attached("target_image"), attached("mask")]);
  if (form.shows !== address) return;
  showPhoto(original, job.name || "original.png");
  showMask(allowed, allowed ? "Only where that job could" : ""); // It includes any region, and fits that photo.
  if (start) [targetImage, $("#target-image-name").textContent] = [start, "Starts from that job's image"];
}

export function buildPhotoForm() {
  showModels($("#model"));
  for (const { name, parameters } of catalogue.attacks) {
    $("#parameters").append(el("fieldset", { class: "pairs", "data-attack": name }, unplaced(parameters).map((each) => control(name, ...each))));
    $("#compare").append(el("label", {}, el("input", { type: "checkbox", id: `compare-${name}`, value: name }), ` ${name}`));
  }
  fill($("#shared"), unplaced(catalogue.fields).map((each) => control("field", ...each)));
  $("#where .stack").append($("#field-region").parentElement);
  $("#open-painter").addEventListener("click", paintMask);
  $("#no-mask").addEventListener("click", () => useMask(null));
  for (const input of [$("#target"), $("#surrogates")]) addSuggestions(input);
  form = new JobForm($("#photo-form"), refresh, start);

  const modelChanged = () => (showSamples(), predict());
  catalogue.addEventListener("change", () => (showModels($("#model")), refresh(), modelChanged()));
  $("#model").addEventListener("change", modelChanged);
  for (const input of [$("#field-defence"), $("#field-bit_depth")]) input.addEventListener("change", predict);
  for (const type of ["load", "error"]) $("#preview").addEventListener(type, ({ target }) => (target.hidden = type === "error"));
  showSamples();
  return form;
}
