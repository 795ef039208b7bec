/** Offers only the samples that a model classifies rightly and surely, so that an attack on one makes sense. */
import { call, getJson, post } from "./api.js";

const SURE = 0.6;
let listed = null;

export async function samplesFor({ name: model, classes = [] }) {
  listed ??= await getJson("/static/samples");
  const isRight = (label, right) => label.toLowerCase().split(", ").some((name) => right.includes(name));
  const candidates = Object.entries(listed).filter(([, right]) => classes.some((label) => isRight(label, right)));
  const judged = candidates.map(async ([name, right]) => {
    const image = new File([await (await call(`/static/samples/${name}`)).blob()], name, { type: "image/png" });
    const [top] = (await post("/predict", { image, model })).predictions;
    return isRight(top.label, right) && top.probability >= SURE && image;
  });
  return (await Promise.all(judged)).filter(Boolean);
}
