/** Calls to the server, with the key if it needs one. */
import { $, button, el, errorNote } from "./dom.js";
import { downloadName, hasEnded } from "./words.js";

export const hasKey = () => sessionStorage.getItem("key") !== null;
export const pause = (seconds) => new Promise((resume) => setTimeout(resume, 1000 * seconds));

let asking = null;

/** One dialog serves every request that is waiting for a key. */
function askForKey() {
  asking ??= new Promise((resume) => {
    $("#key-error").hidden = !hasKey();
    $("#key").value = "";
    $("#key-dialog").onclose = () => {
      if ($("#key").validity.valid) sessionStorage.setItem("key", $("#key").value.trim());
      asking = null;
      resume();
    };
    $("#key-dialog").showModal();
  });
  return asking;
}

/** `path` is taken from the page's own folder, so that it also works under a proxy's sub-path. */
export async function call(path, options = {}) {
  for (;;) {
    const key = sessionStorage.getItem("key");
    const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
    const response = await fetch(`.${path}`, { ...options, headers }).catch(() => {
      throw Object.assign(new Error("The server cannot be reached."), { status: 503 });
    });
    $("#sign-out").hidden = !hasKey();
    if (response.ok) return response;
    if (response.status !== 401) {
      const problem = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
      throw Object.assign(new Error(problem.detail), { field: problem.field, status: response.status });
    }
    if (key === sessionStorage.getItem("key")) await askForKey();
  }
}

export const getJson = async (path, options) => (await call(path, options)).json();
export const getFile = async (job, name) => (await call(`/jobs/${job.id}/${name}`)).blob();

export function post(path, fields, options = {}) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) if (value) body.append(name, value);
  return getJson(path, { method: "POST", body, headers: { Prefer: "respond-async" }, ...options });
}

/** Repeats `ask` through an outage of the server, which the banner reports. */
export async function patiently(ask, signal) {
  for (;;) {
    signal?.throwIfAborted();
    try {
      return await ask();
    } catch (error) {
      if (error.status < 500) throw error;
    }
    await pause(1);
  }
}

/** Reports each job's state until all have ended. Only one request waits, as a browser allows just six connections. */
export async function follow(ids, onChange, signal) {
  for (let open = ids, wait = 0; open.length; wait = 1) {
    for (const [place, id] of open.entries()) {
      const options = { signal, headers: { Prefer: `wait=${place ? 0 : wait}` } };
      const job = await patiently(() => getJson(`/jobs/${id}?inline=false`, options), signal).catch((error) => {
        signal.throwIfAborted();
        return { id, status: "failed", outcome: "gone", error: { detail: error.message } };
      });
      if (hasEnded(job)) open = open.filter((other) => other !== id);
      onChange(job);
    }
  }
}

/** A plain link could not send the key. */
export function downloadButton(job, file, words = file) {
  async function save({ target }) {
    try {
      const address = URL.createObjectURL(await getFile(job, file));
      el("a", { href: address, download: downloadName(job, file) }).click();
      setTimeout(() => URL.revokeObjectURL(address), 60_000);
    } catch (error) {
      target.after(errorNote(error.message));
    }
  }
  return button(`↓ ${words}`, save, { class: "small", "aria-label": `Download ${file}` });
}
