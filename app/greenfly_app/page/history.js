/** Past jobs. The list keeps itself up to date. */
import { call, getFile, getJson, patiently, pause } from "./api.js";
import { $, button, card, el, errorNote, fill, quiet, row, showBlob } from "./dom.js";
import { badge, change } from "./result.js";
import { attackOf, counted, fromNow, isEvaluation, isOfDataset, isUniversal, percent } from "./words.js";

const REFRESH_SECONDS = 2;

async function newest(pages, signal) {
  const listed = [];
  let query = "";
  for (let page = 0; page < pages && query !== undefined; page++) {
    const { jobs, next } = await getJson(`/jobs?${query}`, { signal });
    listed.push(...jobs);
    query = next?.split("?")[1];
  }
  return { jobs: listed, older: query !== undefined };
}

function thumbnail(job) {
  if (isOfDataset(job)) return el("span", { class: "thumbnail", "aria-hidden": "true" }, "▦");
  const image = el("img", { class: "thumbnail", alt: "" });
  const watcher = new IntersectionObserver((changes) => {
    if (!changes.some((each) => each.isIntersecting)) return;
    watcher.disconnect();
    getFile(job, "thumbnail.jpg").then((file) => showBlob(image, file), () => {}); // It may just have been deleted.
  });
  watcher.observe(image);
  return image;
}

function findings(job) {
  if (!job.result) return job.error?.detail ?? job.notice;
  if (isUniversal(job)) return `It works on ${percent(job.result.success_rate)}`;
  if (!isEvaluation(job)) return change(job);
  const { images, clean_accuracy, threats, worst_case: { robust_accuracy } } = job.result;
  const robust = threats.length && robust_accuracy !== null ? `, ${percent(robust_accuracy)} robust` : "";
  return `${counted(images, "image")}: ${percent(clean_accuracy)} right${robust}`;
}

export async function showHistory(signal) {
  const [rows, list, trouble] = [new Map(), el("ul", { class: "history" }), el("div", { class: "contents" })];
  const chosen = () => [...list.querySelectorAll(":checked")].map((box) => box.value).reverse();
  const compare = button("Compare", () => (location.hash = `#/compare/${chosen()}`), { disabled: true });
  const comparing = row(quiet("Tick two evaluations of one dataset"), compare);
  const more = button("Older jobs", () => (pages++, refresh()), { hidden: true });
  const none = el("p", { class: "quiet", hidden: true }, "There are none yet.");
  let [pages, asked] = [1, 0];

  async function remove(job) {
    if (!confirm(`Delete ${job.name || "this job"} and its results?`)) return;
    fill(trouble, await call(`/jobs/${job.id}`, { method: "DELETE" }).then(() => null, (error) => errorNote(error.message)));
    await refresh();
  }

  function newRow(job) {
    const name = job.name || (isOfDataset(job) ? "A dataset" : "A photo");
    const box = el("input", { type: "checkbox", value: job.id, "aria-label": `Compare ${name} on ${job.request.model}`, onchange: () => (compare.disabled = chosen().length !== 2) });
    const [state, times] = [el("div", { class: "state" }), el("div", { class: "times quiet" })];
    const what = el("div", { class: "what" }, el("a", { href: `#/jobs/${job.id}` }, name), quiet(`${attackOf(job.request)} on ${job.request.model}`));
    const element = el("li", {}, thumbnail(job), what, state, times, el("div", { class: "tools" }, box, button("Delete", () => remove(job), { class: "small" })));
    function update(now) {
      box.hidden = !(isEvaluation(now) && now.result);
      fill(state, badge(now), quiet(findings(now)));
      fill(times, el("span", { title: new Date(now.created_at).toLocaleString() }, `Sent ${fromNow(now.created_at)}`), now.expires_at && el("span", {}, `Expires ${fromNow(now.expires_at)}`));
    }
    return { element, update };
  }

  async function refresh() {
    const turn = ++asked;
    const { jobs, older } = await patiently(() => newest(pages, signal), signal);
    if (turn !== asked) return;
    const ids = new Set(jobs.map(({ id }) => id));
    for (const [id, { element }] of rows) if (!ids.has(id)) rows.delete(id) && element.remove();
    for (const [place, job] of jobs.entries()) {
      if (!rows.has(job.id)) list.insertBefore(rows.set(job.id, newRow(job)).get(job.id).element, list.children[place] ?? null);
      rows.get(job.id).update(job);
    }
    [more.hidden, none.hidden, compare.disabled] = [!older, jobs.length > 0, chosen().length !== 2];
    comparing.hidden = list.querySelectorAll("input:not([hidden])").length < 2;
  }

  comparing.hidden = true;
  fill($("#output"), card(el("div", { class: "row spread" }, el("h2", {}, "Past jobs"), comparing), trouble, none, list, more));
  for (; !signal.aborted; await pause(REFRESH_SECONDS * pages)) await refresh();
}
