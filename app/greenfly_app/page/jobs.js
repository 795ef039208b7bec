/** Jobs under way and finished, alone or side by side. */
import { call, downloadButton, follow, getFile, getJson, post } from "./api.js";
import { $, announce, button, card, el, errorNote, fill, quiet, row, showBlob } from "./dom.js";
import { attackResult, badge, change, cost, picture } from "./result.js";
import { amplified, attackOf, capitalised, counted, hasEnded, isEvaluation, isUniversal, outcomeOf, percent, sizes } from "./words.js";

const frame = (title, html) => el("iframe", { title, sandbox: "", srcdoc: html });
const failure = (error) => card(errorNote(error.message));

/** An attack may go on past its planned steps, and an evaluation still has its report to write. */
function stage(job) {
  const { done, total } = job.progress;
  if (job.status === "queued") return job.notice ?? "Waiting for a worker";
  if (isEvaluation(job)) return job.notice ?? (done < total ? `${done.toLocaleString("en")} of ${counted(total, "image")}` : "Writing the report");
  if (isUniversal(job)) return done ? (done < job.request.steps ? `Fitting: step ${done} of ${job.request.steps}` : "Scoring on the other images") : "Reading the dataset";
  return `${job.request.attack}: ${done < total ? `step ${done + 1} of ${total}` : `${counted(done, "step")} so far, and still working`}`;
}

function underWay(jobs) {
  const [words, bar] = [el("span"), el("progress", { "aria-label": "Progress" })];
  const cancel = () => jobs().forEach(({ id }) => post(`/jobs/${id}/cancel`, {}).catch((error) => (words.textContent = error.message)));
  const element = card(row(words, bar, button("Cancel", cancel)));
  function update() {
    const job = jobs().find(({ status }) => status === "running") ?? jobs()[0];
    if ((element.hidden = !job)) return;
    const { done, total } = job.progress;
    words.textContent = stage(job);
    if (job.status === "running" && done < total) Object.assign(bar, { max: total, value: done });
    else bar.removeAttribute("value");
  }
  return { element, update };
}

async function universalResult(job) {
  const { request, result } = job;
  async function shown(name, caption) {
    const image = picture(null, caption);
    showBlob(image, await getFile(job, name));
    return el("figure", {}, image, el("figcaption", {}, caption));
  }
  const stickers = result.print_size ? [shown("patch.png", "The sticker"), shown("control.png", "The control: a plain picture")] : [];
  return card(
    el("div", { class: "verdict" }, row(el("h2", {}, `It works on ${percent(result.success_rate)}`), quiet(`${attackOf(request)} on ${request.model}`)), el("p", {}, job.explanation)),
    row(Object.keys(result.files).map((file) => downloadButton(job, file))),
    stickers.length > 0 && el("div", { class: "trio" }, await Promise.all(stickers)),
    await shown("examples.png", "The first images that it was scored on"),
  );
}

async function details(job) {
  if (!job.result) return card(errorNote(job.error?.detail ?? "The job was cancelled."));
  if (isUniversal(job)) return universalResult(job);
  if (!isEvaluation(job)) return attackResult(await getJson(`/jobs/${job.id}`));
  const report = await (await getFile(job, "report.html")).text();
  return card(row(Object.keys(job.result.files).map((file) => downloadButton(job, file))), frame("Report", report));
}

function tile(job, open) {
  const { request, result } = job;
  const title = request && el("h3", {}, result ? button(attackOf(request), () => open(job), { class: "link" }) : attackOf(request));
  if (!result?.norms) return [title, el("div", { class: "blank" }, job.error?.detail ?? outcomeOf(job))];
  const image = picture(null, `Perturbation of ${request.attack}`);
  image.addEventListener("click", () => open(job));
  getFile(job, "perturbation.png").then((file) => showBlob(image, file), (error) => image.replaceWith(errorNote(error.message)));
  const lines = [sizes(result.norms), capitalised(amplified(result)), cost(result)];
  return [title, image, badge(job), el("span", {}, change(job)), lines.map((line) => quiet(line))].flat();
}

/** Shows the jobs with these `ids` until they have ended. `onKnown` gets those that exist, once each has answered. */
export async function showJobs(ids, signal, onKnown) {
  const [states, detail] = [new Map(), el("div", { class: "contents" })];
  const progress = underWay(() => [...states.values()].filter((job) => !hasEnded(job)));
  const tiles = new Map(ids.map((id) => [id, el("div", { class: "tile" })]));
  let wanted = null;
  async function open(job) {
    wanted = job;
    const shown = await details(job).catch(failure);
    if (wanted !== job) return;
    fill(detail, shown);
    for (const [id, each] of tiles) each.ariaCurrent = id === job.id ? "true" : null;
  }
  const choose = (job) => open(job).then(() => detail.firstElementChild.scrollIntoView({ block: "nearest", behavior: "smooth" }));
  progress.update();
  fill($("#output"), progress.element, tiles.size > 1 && card(el("h2", {}, "Side by side"), el("div", { class: "tiles" }, [...tiles.values()])), detail);

  function note(job) {
    const earlier = states.get(job.id);
    states.set(job.id, job);
    if (!earlier && states.size === tiles.size) onKnown([...states.values()].filter((each) => each.request));
    progress.update();
    if (tiles.size > 1 && earlier?.status !== job.status) fill(tiles.get(job.id), tile(job, choose));
    if (!hasEnded(job)) return;
    if (!wanted && (job.result || tiles.size === 1)) open(job);
    announce(job.explanation ?? outcomeOf(job));
  }
  await follow([...tiles.keys()], note, signal);
}

export async function showComparison([a, b], signal) {
  fill($("#output"), card(quiet("Comparing…")));
  const page = await (await call(`/comparisons/comparison.html?a=${a}&b=${b}`, { signal })).text();
  fill($("#output"), card(frame("Comparison", page)));
}
