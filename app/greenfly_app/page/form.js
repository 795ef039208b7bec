/** What both forms do: keep what was typed, show errors beside their fields, and start one job for one click. */
import { errorNote } from "./dom.js";

export const refusal = (field, words) => Object.assign(new Error(words), { field });
const isTick = (input) => ["checkbox", "radio"].includes(input.type);

export class JobForm {
  /** The address of the jobs that the form's contents stand for, until they are edited. */
  shows = null;
  edited = false;
  #running = null;
  #sending = false;

  /** `refresh` brings the controls into line with each other, and `start` returns the ids of the new jobs. */
  constructor(element, refresh, start) {
    Object.assign(this, { element, refresh, button: element.querySelector(".primary") });
    this.words = this.button.textContent;
    element.addEventListener("input", ({ target }) => this.noteEdit(target.closest("[data-field]")?.dataset.field));
    element.addEventListener("submit", (event) => (event.preventDefault(), this.#submit(start)));
    const { values = {}, edited = false } = JSON.parse(sessionStorage.getItem(element.id)) ?? {};
    this.edited = edited;
    this.#set((input) => values[input.id]);
  }

  /** The fields to send. */
  get fields() {
    return Object.fromEntries([...new FormData(this.element)].filter(([, value]) => typeof value === "string" && value.trim()));
  }

  get #controls() {
    return [...this.element.querySelectorAll("input[id]:not([type=file], [readonly]), select")];
  }

  /** Twice, since one control's value can decide another's options. */
  #set(valueOf) {
    for (const _ of [1, 2]) {
      this.refresh();
      for (const input of this.#controls) {
        const value = valueOf(input);
        if (value === undefined) continue;
        input[isTick(input) ? "checked" : "value"] = value;
        if (input.selectedIndex === -1) input.value = input.querySelector("[selected], option")?.value;
      }
    }
    this.#update();
  }

  /** Takes on the `fields` that the jobs at `address` were sent with. */
  adopt(fields, address) {
    const applies = (input) => input.name && !isTick(input) && (input.closest("[data-attack]")?.dataset.attack ?? fields.attack) === fields.attack;
    Object.assign(this, { shows: address, edited: false });
    this.clearErrors();
    this.#set((input) => (applies(input) ? String(fields[input.name] ?? "")[input.tagName === "SELECT" ? "toLowerCase" : "toString"]() : undefined));
  }

  noteEdit(field) {
    Object.assign(this, { shows: null, edited: true });
    // Another model or attack can mend any field but the files.
    const mended = (name) => [field, "*"].includes(name) || (["model", "attack", "norm"].includes(field) && !["image", "dataset"].includes(name));
    this.clearErrors(mended);
    this.#update();
  }

  set running(address) {
    this.#running = address;
    this.#showButton();
  }

  #update() {
    this.refresh();
    this.#showButton();
    for (const section of this.element.querySelectorAll("details")) {
      const count = [...section.querySelectorAll(":is(input, select):enabled")].filter((input) => (isTick(input) ? input.checked : input.value)).length;
      section.firstElementChild.dataset.count = count || "";
    }
    const values = Object.fromEntries(this.#controls.map((input) => [input.id, isTick(input) ? input.checked : input.value]));
    sessionStorage.setItem(this.element.id, JSON.stringify({ values, edited: this.edited }));
  }

  get #busy() {
    return this.#sending || (this.#running !== null && this.#running === this.shows);
  }

  #showButton() {
    Object.assign(this.button, { ariaDisabled: this.#busy, textContent: this.#sending ? "Sending…" : this.#busy ? "Running…" : this.words });
  }

  async #submit(start) {
    if (this.#busy) return;
    this.#sending = true;
    this.#showButton();
    this.clearErrors();
    try {
      const address = `#/jobs/${await start(this.fields)}`;
      Object.assign(this, { shows: address, edited: false, running: address });
      location.hash = address;
    } catch (error) {
      this.showError(error).querySelector(":is(input, select):enabled")?.focus();
    }
    this.#sending = false;
    this.#update();
  }

  clearErrors(isMended = () => true) {
    for (const note of this.element.querySelectorAll(".error")) {
      if (!isMended(note.parentElement.dataset.field)) continue;
      note.parentElement.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
      note.remove();
    }
  }

  /** Puts the server's words beside the field that they are about, and returns that field. */
  showError(error) {
    const named = (name) => [...this.element.querySelectorAll("[data-field]")].find((each) => each.dataset.field === name && !each.closest("[hidden]:not(form)"));
    const field = named(error.field) ?? named("*");
    this.clearErrors((name) => name === field.dataset.field);
    const note = Object.assign(field.appendChild(errorNote(error.message)), { id: `${this.element.id}-${field.dataset.field}-error` });
    field.closest("details")?.setAttribute("open", "");
    const input = field.querySelector("input, select");
    input?.setAttribute("aria-invalid", "true");
    input?.setAttribute("aria-errormessage", note.id);
    note.scrollIntoView({ block: "nearest" });
    return field;
  }
}
