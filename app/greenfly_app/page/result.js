/** A finished attack. */
import { downloadButton } from "./api.js";
import { modelNamed } from "./catalogue.js";
import { copyableCurl } from "./curl.js";
import { card, el, quiet, row, table } from "./dom.js";
import { lens } from "./lens.js";
import { amplified, attackOf, counted, defenceOf, figure, outcomeOf, percent, size, sizes } from "./words.js";

const onlyLabels = (model) => modelNamed(model).gives === "labels";
const drawsOf = ({ details }) => ("area" in details ? "placements" : "resharings");
const nameOf = (model, { index, label }) => modelNamed(model).synonyms?.[index] ?? label;

export function badge(job) {
  const tone = job.result?.success && !job.result.already_adversarial ? "good" : job.result && !job.result.norms ? "evaluated" : job.status;
  return el("span", { class: `badge ${tone}` }, outcomeOf(job));
}

export const cost = ({ gradients, queries, seconds }) => `${gradients || !queries ? counted(gradients, "gradient") : counted(queries, "query", "queries")}, ${figure(seconds)} s`;

export function change({ request, result: { before, after } }) {
  return [...new Map([before[0], after[0]].map((top) => [top.index, nameOf(request.model, top)])).values()].join(" → ");
}

export function picture(src, alt) {
  const smooth = ({ target }) => target.classList.toggle("smooth", target.naturalWidth > 100);
  return el("img", { src, alt, class: "picture", onload: smooth });
}

function bars(title, model, predictions, roles) {
  const bar = (each) =>
    el("div", { class: `bar ${roles[each.index] ?? ""}`, style: `--share: ${100 * each.probability}%` }, el("span", {}, nameOf(model, each)), onlyLabels(model) ? "" : percent(each.probability));
  return el("div", {}, el("h3", {}, title), predictions.map(bar));
}

export function beforeAttack({ source, model, predictions }) {
  const photo = el("img", { src: source, alt: "Your photo", class: "picture smooth whole", onerror: ({ target }) => target.remove() });
  const seen = bars(`What ${model.name} sees`, model.name, predictions, { [predictions[0].index]: "was" });
  seen.append(el("p", { class: "quiet next" }, "Run the attack to change its mind."));
  return el("div", { class: "card preview" }, el("div", { class: "two" }, photo, seen));
}

function attackers({ request, result }) {
  const line = (who, { success, success_rate, norms }) =>
    [who, `${success ? "Fooled" : "Not fooled"}${success_rate === null ? "" : `, in ${percent(success_rate)} of 100 draws`}`, sizes(norms)];
  const rows = [line(`${request.adaptive ? "Knows" : "Does not know"} of it (shown)`, result), ...(result.unaware ? [line("Does not know of it", result.unaware)] : [])];
  return el("div", { class: "defence" }, el("h3", {}, `The defence: ${defenceOf(request.defence)}`), table(["Attacker", "Outcome", "Size of the change"], rows));
}

function facts(result) {
  const { norms, psnr, jpeg } = result;
  const lines = [
    [`${counted(norms.l0, "value")} changed (L0)`, "A pixel has a red, a green and a blue value, each from 0 to 255."],
    [`${size(norms.linf, "linf")} at most (L∞)`, "The largest change to any one value."],
    [`L2 ${figure(norms.l2)}`, "The length of the whole change. Turning one value from black to white has length 1."],
    [`L1 ${figure(norms.l1)}`, "All the changes added up, in the same unit."],
    psnr && [`PSNR ${figure(psnr)} dB, SSIM ${result.ssim.toFixed(4)}`, "How alike the two look. Above about 40 dB, people rarely see a difference."],
    result.survival !== null && [
      `Survives ${percent(result.survival)} of ${drawsOf(result)}`,
      `${"area" in result.details ? "Each is a place" : "Each is a resize and a JPEG or WebP save"} that was drawn afresh. The 95% interval is ${result.survival_interval.map(percent).join(" to ")}.`,
    ],
    jpeg && [
      `As a JPEG of quality ${jpeg.quality}: ${jpeg.fooled ? "fooled" : "not fooled"}`,
      `The model sees ${jpeg.after[0].label}.${jpeg.psnr ? ` PSNR ${figure(jpeg.psnr)} dB against the original saved the same way.` : ""}`,
    ],
    ...result.transfers.map((each) => [`${each.transferred ? "Transfers" : "Does not transfer"} to ${each.model}`, `${each.before.label} → ${each.after.label}`]),
  ];
  return el("dl", { class: "norms" }, lines.filter(Boolean).map(([term, words]) => el("div", {}, el("dt", {}, term), el("dd", {}, words))));
}

export function attackResult(job) {
  const { request, result } = job;
  const roles = { [result.after[0].index]: "became", [result.before[0].index]: "was" };
  const panel = (name, caption, downloads) =>
    el("figure", {}, picture(result.images[name], caption), el("figcaption", {}, el("span", {}, caption), downloads.map((each) => downloadButton(job, ...each))));
  const caveats = [
    result.success && result.confidence_reached === false && `It is fooled by only ${figure(result.margin)} logits. More steps may help.`,
    result.success && result.survival !== null && `It holds in ${percent(result.survival)} of ${drawsOf(result)}.`,
    request.surrogates && `The example was made on ${request.surrogates.replaceAll(",", ", ")}.`,
    result.zero_gradient && "The model hides its gradient, so a failure proves nothing.",
  ];
  const answer = card(
    el(
      "div",
      { class: "verdict" },
      row(badge(job), el("h2", {}, change(job)), quiet(`${attackOf(request)} on ${request.model}: ${cost(result)}`)),
      el("p", {}, [job.explanation, ...caveats].filter(Boolean).join(" ")),
    ),
    request.defence && attackers(job),
    el(
      "div",
      { class: "trio" },
      panel("original", request.resolution === "original" ? "Original, at its own size" : "Original, as the model sees it", [["original.png", "PNG"]]),
      panel("perturbation", `Perturbation, ${amplified(result)}`, [["perturbation.png", "PNG"]]),
      panel("adversarial", result.success ? "Adversarial" : "Last attempt", [["adversarial.png", "PNG"], ...(result.jpeg ? [["adversarial.jpg", "JPEG"]] : [])]),
    ),
    el("div", { class: "two" }, bars("Before", request.model, result.before, roles), bars("After", request.model, result.after, roles)),
  );
  return [
    answer,
    card(el("div", { class: "two" }, el("div", {}, el("h3", {}, "Look closer"), lens(result.images)), el("div", {}, el("h3", {}, "How large is the change?"), facts(result)))),
    card(row(downloadButton(job, "figure.png", "The three pictures as one figure"), downloadButton(job, "perturbation.npy", "The exact perturbation, for NumPy")), copyableCurl(job)),
  ];
}
