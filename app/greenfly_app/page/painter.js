/** Lets the user paint, on the photo, where it may change. */
import { $ } from "./dom.js";

const LONGEST_SIDE = 1024;
const [canvas, dialog] = [$("#paint"), $("#paint-dialog")];
const pen = canvas.getContext("2d");

function stroke(event) {
  if (!event.buttons) return;
  const { left, top, width } = canvas.getBoundingClientRect();
  const point = [event.clientX - left, event.clientY - top].map((distance) => (distance * canvas.width) / width);
  if (event.type === "pointerdown") {
    canvas.setPointerCapture(event.pointerId);
    Object.assign(pen, { strokeStyle: "#fff", lineCap: "round", lineJoin: "round", lineWidth: ($("#brush").value / 100) * Math.max(canvas.width, canvas.height) });
    pen.globalCompositeOperation = $("#erase").checked ? "destination-out" : "source-over";
    pen.beginPath();
    pen.moveTo(...point);
  }
  pen.lineTo(...point);
  pen.stroke();
}

for (const type of ["pointerdown", "pointermove"]) canvas.addEventListener(type, stroke);
$("#clear-paint").addEventListener("click", () => pen.clearRect(0, 0, canvas.width, canvas.height));

/** Starts from an earlier `mask`, if any. Returns the new one, which is white on clear, or null if nothing is painted. */
export async function paintOn(photo, mask) {
  const scale = Math.min(LONGEST_SIDE / Math.max(photo.naturalWidth, photo.naturalHeight), 1);
  [canvas.width, canvas.height] = [photo.naturalWidth, photo.naturalHeight].map((side) => Math.max(Math.round(side * scale), 1));
  canvas.parentElement.style.setProperty("--shape", canvas.width / canvas.height);
  $("#paint-photo").src = photo.src;
  const earlier = mask && (await createImageBitmap(mask).catch(() => null));
  if (earlier) pen.drawImage(earlier, 0, 0, canvas.width, canvas.height);
  dialog.showModal();
  await new Promise((resume) => (dialog.onclose = resume));
  const painted = new Uint32Array(pen.getImageData(0, 0, canvas.width, canvas.height).data.buffer).includes(0xffffffff);
  return painted ? new Promise((resume) => canvas.toBlob(resume)) : null;
}
