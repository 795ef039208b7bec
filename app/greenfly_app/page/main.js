/** Shows the view that the address names. */
import { loadCatalogue } from "./catalogue.js";
import { adoptEvaluation, buildDatasetForm } from "./dataset-form.js";
import { $, button, card, errorNote, fill, quiet, row } from "./dom.js";
import { acceptFiles } from "./files.js";
import { showHistory } from "./history.js";
import { showComparison, showJobs } from "./jobs.js";
import { adoptAttacks, buildPhotoForm, preview } from "./photo-form.js";
import { beforeAttack } from "./result.js";
import { isOfDataset } from "./words.js";

let forms;
let leaving = new AbortController();

function showView(name) {
  for (const [view, form] of Object.entries(forms)) form.element.hidden = view !== name;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.dataset.view === name ? "page" : null;
}

/** Fills the form from the jobs, so that they can be varied. It only offers to if that would lose an edit. */
function showFormOf(jobs, address) {
  if (!jobs.length) return showView("photo");
  const [view, adopt, what] = isOfDataset(jobs[0]) ? ["dataset", adoptEvaluation, "settings"] : ["photo", adoptAttacks, "photo and settings"];
  const form = forms[view];
  const take = () => (offer.remove(), adopt(jobs, address)?.catch((error) => form.showError(error)));
  const offer = row(quiet("The form still holds your own changes."), button(`Use this job's ${what}`, take, { class: "small" }));
  showView(view);
  form.running = address;
  if (form.shows !== address) form.edited ? $("#output").prepend(offer) : take();
}

function showWelcome(view, signal) {
  const show = () => fill($("#output"), view === "photo" && preview.predictions ? beforeAttack(preview) : $(`#welcome-${view}`).content.cloneNode(true));
  preview.addEventListener("change", show, { signal });
  showView(view);
  show();
}

async function route() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const address = location.hash;
  const [, section, listed] = address.match(/^#\/(jobs|compare|dataset)(?:\/([0-9a-f,]+))?$/) ?? [];
  const ids = listed?.split(",").filter(Boolean);
  document.body.classList.toggle("answering", Boolean(ids));
  scrollTo(0, 0);
  try {
    if (section === "jobs" && ids) await showJobs(ids, signal, (jobs) => showFormOf(jobs, address));
    else if (section === "jobs" || ids) await (showView("history"), ids ? showComparison(ids, signal) : showHistory(signal));
    else showWelcome(section === "dataset" ? "dataset" : "photo", signal);
  } catch (error) {
    if (!signal.aborted) fill($("#output"), card(errorNote(error.message)));
  }
  if (!signal.aborted) for (const form of Object.values(forms)) form.running = null;
}

$("#sign-out").addEventListener("click", () => {
  sessionStorage.clear();
  location.replace(location.pathname);
});

try {
  await loadCatalogue();
  forms = { photo: buildPhotoForm(), dataset: buildDatasetForm() };
  acceptFiles();
  addEventListener("hashchange", route);
  route();
} catch (error) {
  fill($("#output"), card(errorNote(error.message)));
}
