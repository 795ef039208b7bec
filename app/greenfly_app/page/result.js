/** A finished attack. */
import { downloadButtons, hasKey } from "./api.js";
import { announce, el, figure, percent } from "./dom.js";
import { lens } from "./lens.js";

export const outcome = (result) => (result.already_adversarial ? "Already adversarial" : result.success ? "Fooled" : "Not fooled");
export const change = ({ before, after }) => `${before[0].label} → ${after[0].label}`;
export const levels = (norms) => Math.round(255 * norms.linf);

function picture(src, caption) {
  const smooth = (event) => event.target.classList.toggle("smooth", event.target.naturalWidth > 100);
  return el("figure", {}, el("img", { src, alt: caption, onload: smooth }), el("figcaption", {}, caption));
}

function bars(title, predictions, { before, after }) {
  const role = (index) => (index === before[0].index ? "was" : index === after[0].index ? "became" : "");
  const bar = ({ index, label, probability }) =>
    el("div", { class: `bar ${role(index)}`, style: `--share: ${100 * probability}%` }, el("span", {}, label), percent(probability));
  return el("div", {}, el("h3", {}, title), predictions.map(bar));
}

function facts(result) {
  const { norms, psnr, unaware, jpeg } = result;
  const lines = [
    [`${figure(norms.l0)} values changed (L0)`, "A pixel has a red, a green and a blue value, each from 0 to 255."],
    [`${levels(norms)}/255 at most (L∞)`, "The largest change to any one value."],
    [`L2 ${figure(norms.l2)}`, "The length of the whole change. Turning one value from black to white has length 1."],
    [`L1 ${figure(norms.l1)}`, "All the changes added up, in the same unit."],
    psnr && [`PSNR ${figure(psnr)} dB, SSIM ${result.ssim.toFixed(4)}`, "How alike the two look. Above about 40 dB, people rarely see a difference."],
    jpeg && [
      `As a JPEG of quality ${jpeg.quality}: ${jpeg.fooled ? "fooled" : "not fooled"}`,
      `The model sees ${jpeg.after[0].label}.${jpeg.psnr ? ` PSNR ${figure(jpeg.psnr)} dB against the original saved the same way.` : ""}`,
    ],
    result.success_rate !== null && [`Fooled in ${percent(result.success_rate)} of draws`, "The defence is random, so the image was tried 100 times."],
    unaware && [`Unaware of the defence: ${unaware.success ? "fooled" : "not fooled"}`, "The same attack, made without knowing of the defence."],
    result.success && result.confidence_reached === false && ["The confidence was missed", `The model is fooled by only ${figure(result.margin)} logits. More steps may help.`],
    result.zero_gradient && ["The gradient was zero", "The model hides its gradient, so a failure proves nothing."],
    ...result.transfers.map((each) => [
      `${each.transferred ? "Transfers" : "Does not transfer"} to ${each.model}`,
      `${each.before.label} → ${each.after.label}`,
    ]),
  ];
  return el("dl", { class: "norms" }, lines.filter(Boolean).map(([term, words]) => el("div", {}, el("dt", {}, term), el("dd", {}, words))));
}

const quoted = (word) => (/^[\w=@.,:/+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function curlLine(request, photoName = "original.png") {
  // curl reads `;` and `,` in a bare file name as options, and `-` as standard input.
  const file = /^\w[\w.-]*$/.test(photoName) ? photoName : `"./${photoName.replace(/["\\]/g, "\\$&")}"`;
  const fields = [`image=@${file}`, ...Object.entries(request).map(([name, value]) => `${name}=${value}`)];
  const key = hasKey() ? ['-H "Authorization: Bearer $GREENFLY_API_KEY"'] : [];
  return ["curl", ...key, ...fields.map((field) => `-F ${quoted(field)}`), quoted(new URL("attack", location).href)].join(" ");
}

function copyable(text) {
  const block = el("pre", {}, text);
  async function copy(event) {
    getSelection().selectAllChildren(block);
    // Over plain HTTP a browser has no clipboard to offer, and the selection has to do.
    const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    announce((event.target.textContent = copied ? "Copied" : "Selected: now copy it"));
  }
  return [block, el("div", { class: "row" }, el("button", { type: "button", onclick: copy }, "Copy the curl line"))];
}

export function attackResult({ request, result }, photoName) {
  const { images } = result;
  const budget = request.norm === "linf" ? `${Math.round(255 * request.epsilon)}/255` : request.epsilon;
  const cost = `${request.attack} on ${request.model}${"epsilon" in request ? `, ε ${budget}` : ""} · ${result.gradients} gradients · ${figure(result.seconds)} s`;
  const badge = el("span", { class: `badge ${result.success ? "good" : ""}` }, outcome(result));
  return [
    el(
      "div",
      { class: "card" },
      el("div", { class: "row" }, badge, el("h2", {}, change(result)), el("span", { class: "quiet" }, cost)),
      el(
        "div",
        { class: "trio" },
        picture(images.original, request.resolution === "original" ? "Original, at its own size" : "Original, as the model sees it"),
        picture(images.perturbation, `Perturbation, amplified ${figure(result.perturbation_scale)}×`),
        picture(images.adversarial, "Adversarial"),
      ),
      el("div", { class: "two" }, bars("Before", result.before, result), bars("After", result.after, result)),
    ),
    el("div", { class: "card" }, el("div", { class: "two" }, el("div", {}, el("h3", {}, "Look closer"), lens(images)), el("div", {}, el("h3", {}, "How large is the change?"), facts(result)))),
    el("div", { class: "card" }, el("div", { class: "row" }, downloadButtons(result.files)), copyable(curlLine(request, photoName))),
  ];
}
