/** Jobs under way, finished, side by side, and past. */
import { call, downloadButtons, follow, getJson, hasEnded } from "./api.js";
import { $, announce, cells, el, errorNote, figure, table } from "./dom.js";
import { attackResult, change, levels, outcome } from "./result.js";

export const photoNames = new Map();
const isEvaluation = (job) => "attacks" in job.request;
const card = (...children) => el("div", { class: "card" }, ...children);
const stateOf = (job) => (job.result && !isEvaluation(job) ? outcome(job.result) : job.status);

function underWay(ids) {
  const [words, bar] = [el("span"), el("progress", { "aria-label": "Progress" })];
  const cancel = () => ids.forEach((id) => call(`/jobs/${id}/cancel`, { method: "POST" }).catch((error) => (words.textContent = error.message)));
  const element = card(el("div", { class: "row" }, words, bar, el("button", { type: "button", onclick: cancel }, "Cancel")));
  const update = ({ status, progress: { done, total }, request, notice }) => {
    words.textContent = notice ?? (status === "queued" ? "Waiting for a worker" : `${request.attack ?? "Images"}: ${done} of ${total}`);
    Object.assign(bar, { max: total, value: done });
  };
  return { element, update };
}

async function details(job) {
  if (!job.result) return [card(errorNote(job.error?.detail ?? "The job was cancelled."))];
  if (!isEvaluation(job)) return attackResult(await getJson(`/jobs/${job.id}`), photoNames.get(job.id));
  const report = await (await call(job.result.files["report.html"])).text();
  return [card(el("div", { class: "row" }, downloadButtons(job.result.files)), el("iframe", { title: "Report", sandbox: "", srcdoc: report }))];
}

function comparisonRow(job, open) {
  const { result } = job;
  const name = el("button", { type: "button", class: "link", onclick: () => open(job) }, job.request.attack);
  const figures = result ? [change(result), figure(result.norms.l0), figure(result.norms.l2), `${levels(result.norms)}/255`, result.gradients, figure(result.seconds)] : [];
  return el("tr", { id: `row-${job.id}` }, cells(name, stateOf(job), ...figures));
}

/** They are followed one after another, as a browser allows only six connections to a server. */
export async function showJobs(ids, signal, onKind) {
  const [progress, detail] = [underWay(ids), el("div", { style: "display: contents" })];
  const comparison = card(table(["Attack", "Outcome", "Class", "L0", "L2", "L∞", "Gradients", "Seconds"], []));
  let wanted = null;
  async function open(job) {
    wanted = job;
    const shown = await details(job).catch((error) => [card(errorNote(error.message))]);
    if (wanted !== job) return;
    detail.replaceChildren(...shown);
    comparison.querySelectorAll("tbody tr").forEach((row) => (row.ariaCurrent = row.id === `row-${job.id}` ? "true" : null));
  }
  $("#output").replaceChildren(progress.element, ...(ids.length > 1 ? [comparison] : []), detail);
  for (const id of ids) {
    let job;
    await follow(id, (state) => { progress.update((job = state)); onKind(isEvaluation(job)); }, signal);
    if (!job || !hasEnded(job)) return;
    if (!isEvaluation(job)) comparison.querySelector("tbody").append(comparisonRow(job, open));
    if (id === ids.at(-1)) progress.element.remove();
    if (!wanted) await open(job);
    announce(`${job.request.attack ?? "Evaluation"}: ${stateOf(job)}`);
  }
}

export async function showHistory(signal) {
  const list = table(["When", "Model", "Attack", "Outcome", "Class"], []);
  const more = el("button", { type: "button" }, "Older jobs");
  async function load(address) {
    const { jobs, next } = await getJson(address, { signal });
    for (const job of jobs) {
      const link = el("a", { href: `#/jobs/${job.id}` }, new Date(job.created_at).toLocaleString());
      const classes = job.result && !isEvaluation(job) ? change(job.result) : "";
      list.querySelector("tbody").append(el("tr", {}, cells(link, job.request.model, job.request.attack ?? "evaluation", stateOf(job), classes)));
    }
    Object.assign(more, { hidden: !next, onclick: () => load(next) });
    return jobs.length;
  }
  const any = await load("/jobs");
  $("#output").replaceChildren(card(el("h2", {}, "Past jobs"), any ? [list, more] : el("p", { class: "quiet" }, "There are none yet.")));
}
