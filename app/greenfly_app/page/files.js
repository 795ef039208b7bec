/** Sends each chosen, dropped or pasted file to the field that it belongs in. */
import { useFolder, useLabels, useZip } from "./dataset-form.js";
import { $ } from "./dom.js";
import { useMask, usePhoto, useTargetImage } from "./photo-form.js";

const isTable = (file) => /\.(csv|tsv|txt)$/i.test(file.name);
const isZip = (file) => /\.zip$/i.test(file.name);

async function collect(entry, files) {
  if (entry.isFile) return files.set(entry.fullPath.slice(1), await new Promise((...ends) => entry.file(...ends)));
  const reader = entry.createReader();
  // A folder is listed a hundred entries at a time.
  for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length; ) {
    await Promise.all(some.map((each) => collect(each, files)));
  }
}

async function receive({ files, items }, field) {
  const entries = [...items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  const folders = entries.filter((entry) => entry.isDirectory);
  const [tables, others] = [[...files].filter(isTable), [...files].filter((file) => !isTable(file))];
  if (folders.length) {
    const found = new Map();
    for (const entry of entries) await collect(entry, found);
    return useFolder(entries.length > 1 ? "dataset" : folders[0].name, found);
  }
  if (field === "target_image" && files.length) return useTargetImage(files[0]);
  if (field === "mask" && files.length) return useMask(files[0]);
  if (field === "labels" && files.length === 1 && !isZip(files[0])) return useLabels(files[0]);
  if (others.length && (isZip(others[0]) || field === "dataset")) {
    if (isZip(others[0])) useZip(others[0]);
    else useFolder("images", new Map(others.map((file) => [file.name, file])));
  } else if (others.length || (tables.length && $("#dataset-form").hidden)) return usePhoto(others[0] ?? tables[0]);
  if (tables.length) useLabels(tables[0]);
}

export function acceptFiles() {
  const choosers = {
    "[name=image]": ([file]) => usePhoto(file),
    "#target-image": ([file]) => useTargetImage(file),
    "#mask": ([file]) => useMask(file),
    "#dataset": ([file]) => useZip(file),
    "#labels": ([file]) => useLabels(file),
    "#folder": (files) => useFolder(files[0].webkitRelativePath.split("/")[0], new Map(files.map((file) => [file.webkitRelativePath, file]))),
  };
  for (const [selector, use] of Object.entries(choosers)) {
    $(selector).addEventListener("change", ({ target }) => {
      if (target.files.length) use([...target.files]);
      target.value = ""; // Or choosing the same file again would go unnoticed.
    });
  }
  // Office programs copy text with a picture of it, and the text is what was meant for a field.
  addEventListener("paste", ({ clipboardData, target }) => (target.matches?.("input:not([type])") && clipboardData.getData("text")) || receive(clipboardData));
  for (const type of ["dragover", "dragleave", "drop"]) {
    addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dragging", type === "dragover");
      if (type === "drop") receive(event.dataTransfer, event.target.closest?.("[data-field]")?.dataset.field);
    });
  }
}
