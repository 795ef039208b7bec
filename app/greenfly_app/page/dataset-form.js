/** The form for a dataset. It starts from the user's question, which chooses the attacks. */
import { post } from "./api.js";
import { attackNamed, catalogue, defaultsOf, modelNamed } from "./catalogue.js";
import { $, el, fill } from "./dom.js";
import { control, setApplies, showModels, showNorms, tick, ticked } from "./fields.js";
import { JobForm, refusal } from "./form.js";
import { NORMS, counted, size } from "./words.js";
import { zipped } from "./zip.js";

const QUESTIONS = [
  { words: "A quick first look", attacks: ["fgsm", "pgd", "lattice"] },
  { words: "How robust is it at a given budget?", attacks: ["auto"] },
  { words: "How small a change fools it?", attacks: ["lattice"] },
  { words: "Does a defence only hide gradients?", attacks: ["apgd", "square"] },
];
const PLACED = ["model", "attacks", "gate", "max_skipped"];
const TARGET = { description: "A class, least_likely, all, or random:3. A run with only targets gives no robust accuracy." };

const attacksBox = () => $("#dataset-attacks");
const prompts = new Map(["#dataset-name", "#labels-name"].map((id) => [id, [...$(id).childNodes]]));
let form;
let [dataset, labels] = [null, null];

function refresh() {
  const [names, model] = [ticked(attacksBox()), modelNamed($("#dataset-model").value)];
  const attacks = names.map(attackNamed);
  for (const [place, question] of QUESTIONS.entries()) $(`#question-${place}`).checked = `${question.attacks.toSorted()}` === `${names.toSorted()}`;
  const norms = Object.keys(NORMS).filter((norm) => attacks.every((attack) => attack.parameters.norm.enum.includes(norm)));
  showNorms($("#dataset-norm"), norms, attacks.length === 1 && defaultsOf(attacks[0], model).norm);
  const budgeted = attacks.find((attack) => "epsilon" in attack.parameters);
  setApplies($("#dataset-epsilon").parentElement, budgeted);
  $("#sweep-hint").hidden = !budgeted;
  if (!budgeted) return;
  const { epsilon, norm } = defaultsOf(budgeted, model, $("#dataset-norm:enabled")?.value);
  $("#dataset-epsilon").placeholder = size(epsilon, norm);
}

async function start({ question, ...fields }) {
  const attacks = ticked(attacksBox()).join(",");
  if (!dataset) throw refusal("dataset", "Choose a ZIP or a folder first.");
  if (!attacks) throw refusal("attacks", "Choose at least one attack.");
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
  tick(attacksBox(), job.request.attacks.map((each) => each.attack));
  form.adopt({ ...job.sent, model: job.request.model }, address);
}

export function buildDatasetForm() {
  const question = ({ words, attacks }, place) =>
    el("label", {}, el("input", { type: "radio", name: "question", id: `question-${place}`, oninput: () => tick(attacksBox(), attacks) }), words);
  const choice = ({ name, summary }) =>
    el("label", {}, el("input", { type: "checkbox", id: `dataset-attack-${name}`, value: name }), el("span", {}, el("b", {}, name), " ", el("small", {}, summary)));
  const fields = Object.entries({ target: TARGET, ...catalogue.evaluation_fields }).filter(([name]) => !PLACED.includes(name));
  fill($("#questions"), QUESTIONS.map(question));
  fill(attacksBox(), catalogue.attacks.map(choice));
  fill($("#dataset-shared"), fields.map((each) => control("dataset", ...each, ["all", "random:3"])));
  tick(attacksBox(), QUESTIONS[0].attacks);
  showModels($("#dataset-model"));
  catalogue.addEventListener("change", () => showModels($("#dataset-model")));
  $("#no-labels").addEventListener("click", () => useLabels(null));
  return (form = new JobForm($("#dataset-form"), refresh, start));
}
