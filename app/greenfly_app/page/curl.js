/** The command that repeats a job. */
import { hasKey } from "./api.js";
import { announce, button, el, row } from "./dom.js";

const quoted = (word) => (/^[\w=@.,:/+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function curlLine({ request, name, attached }) {
  const photoName = name || "original.png";
  // curl reads `;` and `,` in a bare file name as options, and `-` as standard input.
  const file = /^\w[\w.-]*$/.test(photoName) ? photoName : `"./${photoName.replace(/["\\]/g, "\\$&")}"`;
  const others = attached.filter((field) => !(field === "mask" && request.region));
  const fields = [`image=@${file}`, ...others.map((field) => `${field}=@${field}.png`), ...Object.entries(request).map(([name, value]) => `${name}=${value}`)];
  const key = hasKey() ? ['-H "Authorization: Bearer $GREENFLY_API_KEY"'] : [];
  return ["curl", ...key, ...fields.map((field) => `-F ${quoted(field)}`), quoted(new URL("attack", location).href)].join(" ");
}

export function copyableCurl(job) {
  const text = curlLine(job);
  const block = el("pre", {}, text);
  async function copy(event) {
    getSelection().selectAllChildren(block);
    // Over plain HTTP a browser has no clipboard to offer, and the selection has to do.
    const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    announce((event.target.textContent = copied ? "Copied" : "Selected: now copy it"));
  }
  return [block, row(button("Copy the curl line", copy))];
}
