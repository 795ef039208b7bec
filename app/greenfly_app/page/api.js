import { $, el, errorNote } from "./dom.js";

export const hasEnded = (job) => ["done", "failed", "cancelled"].includes(job.status);
export const hasKey = () => sessionStorage.getItem("key") !== null;
const pause = (seconds) => new Promise((resume) => setTimeout(resume, 1000 * seconds));

/** Relative to the page, so that it also works under a proxy's sub-path, which a job's links may have already. */
const relative = (path) => `.${path.slice(Math.max(path.lastIndexOf("/jobs"), 0))}`;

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

export async function call(path, options = {}) {
  for (;;) {
    const key = sessionStorage.getItem("key");
    const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
    const response = await fetch(relative(path), { ...options, headers }).catch(() => {
      throw Object.assign(new Error("The server cannot be reached."), { status: 503 });
    });
    if (response.ok) return response;
    if (response.status !== 401) {
      const problem = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
      throw Object.assign(new Error(problem.detail), { field: problem.field, status: response.status });
    }
    if (key === sessionStorage.getItem("key")) await askForKey();
  }
}

export const getJson = async (path, options) => (await call(path, options)).json();

export function submit(path, entries) {
  const body = new FormData();
  for (const [name, value] of entries) if (value) body.append(name, value);
  return getJson(path, { method: "POST", body, headers: { Prefer: "respond-async" } });
}

/** Reports each state until the job ends, through restarts of the server. EventSource cannot send a key. */
export async function follow(id, onChange, signal) {
  while (!signal.aborted) {
    try {
      const response = await call(`/jobs/${id}/events`, { signal });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let unread = "", chunk; !(chunk = await reader.read()).done; ) {
        const events = (unread + chunk.value).split("\n\n");
        unread = events.pop();
        for (const event of events.filter((each) => each.startsWith("data:"))) {
          const job = JSON.parse(event.slice(5));
          onChange(job);
          if (hasEnded(job)) return;
        }
      }
    } catch (error) {
      if (error.status < 500) throw error;
    }
    await pause(1);
  }
}

/** A plain link could not send the key. */
export function downloadButtons(files) {
  const save = async (name, link, button) => {
    try {
      const address = URL.createObjectURL(await (await call(link)).blob());
      el("a", { href: address, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(address), 60_000);
    } catch (error) {
      button.after(errorNote(error.message));
    }
  };
  return Object.entries(files).map(([name, link]) =>
    el("button", { type: "button", "aria-label": `Download ${name}`, onclick: (event) => save(name, link, event.target) }, `↓ ${name}`),
  );
}
