/** Figures and jobs as people read them. */
export const NORMS = { l0: "L0", l1: "L1", l2: "L2", linf: "L∞" };

export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const figure = (value) => value.toLocaleString("en", value < 1000 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
export const capitalised = (words) => words[0].toUpperCase() + words.slice(1);

/** An L∞ size is used in whole levels, rounded down. */
export const size = (value, norm) => (norm === "linf" ? `${Math.floor(255 * value + 0.01)}/255` : figure(value));
export const sizes = (norms) => `L2 ${figure(norms.l2)}, L∞ ${size(norms.linf, "linf")}`;
export const amplified = ({ perturbation_scale: scale }) => `${scale < 1 ? "scaled" : "amplified"} ${figure(scale)}×`;

export const isEvaluation = (job) => "attacks" in job.request;
export const isUniversal = (job) => "held_out" in job.request;
export const isOfDataset = (job) => isEvaluation(job) || isUniversal(job);
export const hasEnded = (job) => ["done", "failed", "cancelled"].includes(job.status);
export const outcomeOf = (job) => capitalised(job.outcome ?? job.status);

export function attackOf({ attack, attacks, epsilon, norm, held_out }) {
  if (held_out) attack = `universal ${attack}`;
  if (attacks) return [...new Set(attacks.map((each) => each.attack))].join(", ");
  return epsilon === undefined ? attack : `${attack} at ε ${size(epsilon, norm)}`;
}

export function defenceOf(defence) {
  const [kind, strength] = defence.split(":");
  return { noise: `noise of σ ${strength}`, blur: `a blur of σ ${strength}`, jpeg: `a JPEG save at quality ${strength}`, bits: `rounding to ${strength} bits` }[kind];
}

export function fromNow(time) {
  const minutes = (new Date(time) - Date.now()) / 60_000;
  const [unit, length] = [["day", 1440], ["hour", 60]].find(([, each]) => Math.abs(minutes) >= each) ?? ["minute", 1];
  return Math.abs(minutes) < 1 ? (minutes > 0 ? "within a minute" : "just now") : new Intl.RelativeTimeFormat("en").format(Math.round(minutes / length), unit);
}

/** For instance cat-inception_v3-pgd-adversarial.png. */
export function downloadName({ name, request }, file) {
  return [name?.replace(/\.\w+$/, ""), request.model, request.attack, file].filter(Boolean).join("-");
}
