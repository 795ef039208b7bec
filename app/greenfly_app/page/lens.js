/** The original and the adversarial image under one wipe, magnified down to single pixels. */
import { el } from "./dom.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const within = (share) => Math.min(Math.max(share, 0), 0.9999);

function levelsAt(image, x, y) {
  const context = new OffscreenCanvas(1, 1).getContext("2d");
  context.drawImage(image, -x, -y);
  return context.getImageData(0, 0, 1, 1).data.slice(0, 3).join(", ");
}

export function lens(images) {
  const [before, after] = [images.original, images.adversarial].map((src) => el("img", { src, alt: "" }));
  const readout = el("p", { class: "quiet" }, "Point at the picture, or use the arrow keys, to read a pixel.");
  const view = el(
    "div",
    { class: "lens", tabindex: 0, role: "img", "aria-label": "Original and adversarial image, magnified" },
    el("div", {}, before),
    el("div", { class: "after" }, after),
    el("span", {}, "original"),
    el("span", {}, "adversarial"),
  );
  const set = (name, value) => view.style.setProperty(`--${name}`, value);
  before.addEventListener("load", () => set("shape", before.naturalWidth / before.naturalHeight));
  let focus = [0.5, 0.5];

  function lookAt(across, down) {
    focus = [within(across), within(down)];
    set("x", `${100 * focus[0]}%`);
    set("y", `${100 * focus[1]}%`);
    const [x, y] = [Math.floor(focus[0] * before.naturalWidth), Math.floor(focus[1] * before.naturalHeight)];
    readout.textContent = `Pixel ${x}, ${y}: (${levelsAt(before, x, y)}) → (${levelsAt(after, x, y)})`;
  }
  view.addEventListener("pointermove", pointed);
  view.addEventListener("pointerdown", pointed);
  function pointed(event) {
    const box = view.getBoundingClientRect();
    lookAt((event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height);
  }
  view.addEventListener("keydown", (event) => {
    if (!(event.key in ARROWS)) return;
    event.preventDefault();
    const [across, down] = ARROWS[event.key].map((sign) => (sign * (event.shiftKey ? 10 : 1)) / before.naturalWidth);
    lookAt(focus[0] + across, focus[1] + down);
  });

  function slider(name, max, value, apply) {
    apply(value);
    return el("label", { class: "slider" }, name, el("input", { type: "range", max, value, oninput: (event) => apply(event.target.value) }));
  }
  set("x", "50%");
  set("y", "50%");
  const wipe = slider("Wipe", 100, 50, (value) => set("wipe", `${value}%`));
  const zoom = slider("Zoom", 10, 0, (value) => set("zoom", 2 ** (value / 2)));
  return el("div", {}, view, wipe, zoom, readout);
}
