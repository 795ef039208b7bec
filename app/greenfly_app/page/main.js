import { submit } from "./api.js";
import { buildControls, isShared, ticked } from "./controls.js";
import { $, clearErrors, el, errorNote, showError } from "./dom.js";
import { photoNames, showHistory, showJobs } from "./jobs.js";

const [photoForm, datasetForm] = [$("#photo-form"), $("#dataset-form")];
const missing = (field, words) => Object.assign(new Error(words), { field });
let photo = null;
let leaving = new AbortController();

function usePhoto(file) {
  if (!file) return;
  photo = file;
  clearErrors(photoForm);
  URL.revokeObjectURL($("#preview").src);
  $("#preview").src = URL.createObjectURL(file);
  $("#photo-name").textContent = file.name;
  if (photoForm.hidden) location.hash = "#/";
}

function useFiles(files) {
  if (datasetForm.hidden || files[0]?.type.startsWith("image/")) usePhoto(files[0]);
  else if (files.length) $("#dataset").files = files;
}

function showView(name) {
  for (const form of [photoForm, datasetForm]) form.hidden = form.id !== `${name}-form`;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.dataset.view === name ? "page" : null;
}

async function route() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const ids = location.hash.match(/^#\/jobs\/([0-9a-f,]+)$/)?.[1].split(",");
  const view = { "#/jobs": "history", "#/dataset": "dataset" }[location.hash] ?? "photo";
  try {
    if (ids) return await showJobs(ids, signal, (isEvaluation) => showView(isEvaluation ? "dataset" : "photo"));
    showView(view);
    if (view === "history") await showHistory(signal);
    else $("#output").replaceChildren($(`#welcome-${view}`).content.cloneNode(true));
  } catch (error) {
    if (!signal.aborted) showFailure(error);
  }
}

const showFailure = (error) => $("#output").replaceChildren(el("div", { class: "card" }, errorNote(error.message)));

function onSubmit(form, start) {
  let busy = false;
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (busy) return;
    busy = form.ariaBusy = true;
    clearErrors(form);
    try {
      location.hash = `#/jobs/${await start([...new FormData(form)])}`;
      if (matchMedia("(max-width: 52rem)").matches) $("#output").scrollIntoView({ behavior: "smooth" });
    } catch (error) {
      showError(form, error);
    }
    busy = form.ariaBusy = false;
  });
}

onSubmit(photoForm, async (entries) => {
  if (!photo) throw missing("image", "Choose a photo first, or try the sample.");
  const own = entries.filter(([name]) => name !== "image");
  const shared = own.filter(([name]) => isShared(name) && name !== "attack");
  const ids = [];
  for (const fields of [own, ...ticked("#compare").map((attack) => [...shared, ["attack", attack]])]) {
    ids.push((await submit("/attack", [["image", photo], ...fields])).id);
    photoNames.set(ids.at(-1), photo.name);
  }
  return ids.join(",");
});

onSubmit(datasetForm, async (entries) => {
  const attacks = ticked("#dataset-attacks");
  if (!$("#dataset").files.length) throw missing("dataset", "Choose a ZIP first.");
  if (!attacks.length) throw missing("attacks", "Choose at least one attack.");
  return (await submit("/evaluations", [...entries, ["attacks", attacks.join(",")]])).id;
});

photoForm.elements.image.addEventListener("change", (event) => usePhoto(event.target.files[0]));
$("#preview").addEventListener("load", (event) => (event.target.hidden = false));
$("#preview").addEventListener("error", (event) => (event.target.hidden = true));
$("#sample").addEventListener("click", async () => {
  usePhoto(new File([await (await fetch("static/sample.jpg")).blob()], "sample.jpg"));
});
addEventListener("paste", (event) => useFiles(event.clipboardData.files));
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") useFiles(event.dataTransfer.files);
  });
}
addEventListener("hashchange", route);
buildControls().then(route, showFailure);
