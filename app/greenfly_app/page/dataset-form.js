/** The form for a dataset. It starts from the user's question, which chooses the attacks. */
import { post } from "./api.js";
import { attackNamed, attacksOf, catalogue, defaultsOf, modelNamed } from "./catalogue.js";
import { $, el, fill } from "./dom.js";
import { addSuggestions, control, setApplies, showModels, showNorms, tick, ticked } from "./fields.js";
import { JobForm, refusal } from "./form.js";
import { NORMS, counted, isUniversal, size } from "./words.js";
import { zipped } from "./zip.js";

// Each has the attacks for a model that gives gradients, and then those for one that does not.
const QUESTIONS = [
  ["A quick first look", ["fgsm", "pgd", "lattice"], ["black_box", "decision"]],
  ["How robust is it at a given budget?", ["auto"], ["black_box"]],
  ["How small a change fools it?", ["lattice"], ["decision"]],
  ["Does a defence only hide gradients?", ["apgd", "square"], []],
  ["Do other models' examples fool it?", ["transfer"], ["transfer"]],
  ["Do turns, bad light or weather fool it?", ["spatial", "corrupt"], ["spatial", "corrupt"]],
  ["Can a sticker fool it?", ["patch"], []],
];
const PLACED = ["model", "attacks", "gate", "max_skipped"];
const TARGET = { description: "A class, least_likely, all, or random:3. A run with only targets gives no robust accuracy." };

const attacksBox = () => $("#dataset-attacks");
const prompts = new Map(["#dataset-name", "#labels-name"].map((id) => [id, [...$(id).childNodes]]));
let form;
let [dataset, labels] = [null, null];

const chosenModel = () => modelNamed($("#dataset-model").value);
const universal = () => $("#universal:enabled")?.checked;
const answering = (place) => QUESTIONS[place][attacksOf(chosenModel()).includes("auto") ? 1 : 2];

/** The question stays the same when another model needs other attacks for it. */
function askAgain() {
  const place = QUESTIONS.findIndex((_, at) => $(`#question-${at}`).checked);
  if (place >= 0) tick(attacksBox(), answering(answering(place).length ? place : 0));
}

function ask(place) {
  tick(attacksBox(), answering(place));
  $("#universal").checked = `${answering(place)}` === "patch";
}

function refresh() {
  const model = chosenModel();
  for (const input of attacksBox().querySelectorAll("input")) input.parentElement.hidden = input.disabled = !attacksOf(model).includes(input.value);
  const names = ticked(attacksBox());
  const attacks = names.map(attackNamed);
  for (const [place, input] of $("#questions").querySelectorAll("input").entries()) {
    input.parentElement.hidden = !answering(place).length;
    input.checked = names.length > 0 && `${answering(place).toSorted()}` === `${names.toSorted()}`;
  }
  setApplies($("#universal").closest("fieldset"), ["patch", "pgd"].includes(`${names}`));
  setApplies($("#universal-fields"), Boolean(universal()));
  setApplies($("#dataset-surrogates").parentElement, attacks.some((attack) => "surrogates" in attack.parameters));
  for (const group of $("#dataset-limits").children) setApplies(group, names.includes(group.dataset.limits));
  const norms = Object.keys(NORMS).filter((norm) => attacks.every((attack) => attack.parameters.norm.enum.includes(norm)));
  showNorms($("#dataset-norm"), norms, attacks.length === 1 && defaultsOf(attacks[0], model).norm);
  const budgeted = attacks.find((attack) => "epsilon" in attack.parameters);
  setApplies($("#dataset-epsilon").parentElement, budgeted);
  $("#sweep-hint").hidden = !budgeted || Boolean(universal());
  if (!budgeted) return;
  const { epsilon, norm } = defaultsOf(budgeted, model, $("#dataset-norm:enabled")?.value);
  $("#dataset-epsilon").placeholder = size(epsilon, norm);
}

async function start({ question, universal: _, ...fields }) {
  const attacks = ticked(attacksBox()).join(",");
  if (!dataset) throw refusal("dataset", "Choose a ZIP or a folder first.");
  if (!attacks) throw refusal("attacks", "Choose at least one attack.");
  if (universal()) return (await post("/universal", { dataset: await dataset(), labels, attack: attacks, ...fields })).id;
  return (await post("/evaluations", { dataset: await dataset(), labels, attacks, ...fields })).id;
}

export function useLabels(file) {
  labels = file;
  fill($("#labels-name"), file ? `Labels: ${file.name}` : prompts.get("#labels-name"));
  $("#no-labels").hidden = !file;
  form.noteEdit("labels");
  form.clearErrors();
}

function useDataset(words, upload) {
  useLabels(dataset ? null : labels); // They were the last dataset's.
  dataset = upload;
  $("#dataset-name").textContent = words;
  location.hash = "#/dataset";
}

export const useZip = (file) => useDataset(file.name, () => file);

/** `files` maps each path, which starts with the folder's `name`, to its file. */
export const useFolder = (name, files) => useDataset(`${name}, with ${counted(files.size, "file")}`, () => zipped(name, files));

export function adoptEvaluation([job], address) {
  tick(attacksBox(), (job.request.attacks ?? [job.request]).map((each) => each.attack));
  $("#universal").checked = isUniversal(job);
  form.adopt({ ...job.sent, model: job.request.model }, address);
}

export function buildDatasetForm() {
  const question = ([words], place) =>
    el("label", {}, el("input", { type: "radio", name: "question", id: `question-${place}`, oninput: () => ask(place) }), words);
  const choice = ({ name, summary }) =>
    el("label", {}, el("input", { type: "checkbox", id: `dataset-attack-${name}`, value: name }), el("span", {}, el("b", {}, name), " ", el("small", {}, summary)));
  const fields = Object.entries({ target: TARGET, ...catalogue.evaluation_fields }).filter(([name]) => !PLACED.includes(name));
  const limits = ({ name, parameters: { norm, steps, ...own } }) =>
    el("fieldset", { class: "pairs", "data-limits": name }, Object.entries(own).map((each) => control("dataset", ...each)));
  fill($("#dataset-limits"), catalogue.attacks.filter(({ kind }) => kind === "physical").map(limits));
  const { held_out, print_size } = catalogue.universal_fields;
  const steps = { description: "More steps fit better.", default: 500 };
  fill($("#universal-fields"), Object.entries({ held_out, print_size, steps }).map((each) => control("universal", ...each)));
  fill($("#questions"), QUESTIONS.map(question));
  fill(attacksBox(), catalogue.attacks.map(choice));
  fill($("#dataset-shared"), fields.map((each) => control("dataset", ...each, ["all", "random:3"])));
  showModels($("#dataset-model"));
  tick(attacksBox(), answering(0));
  addSuggestions($("#dataset-surrogates"));
  $("#dataset-model").addEventListener("input", askAgain);
  catalogue.addEventListener("change", () => showModels($("#dataset-model")));
  $("#no-labels").addEventListener("click", () => useLabels(null));
  return (form = new JobForm($("#dataset-form"), refresh, start));
}
