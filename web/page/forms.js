// What is typed into forms. The tab keeps it until it is sent, also over a reload or a visit to another screen.

import { on } from "./dom.js";

const screen = document.getElementById("screen");
const restored = new WeakSet();

/** Each `fieldset[data-list]` is one entry of that list. @param {HTMLFormElement | null} form @returns {object} */
export function fieldsOf(form) {
  const fields = {};
  const entries = new Map();
  for (const entry of form?.querySelectorAll("[data-list]") ?? []) {
    entries.set(entry, {});
    (fields[entry.dataset.list] ??= []).push(entries.get(entry));
  }
  for (const field of form?.querySelectorAll("[name]") ?? []) {
    const owner = entries.get(field.closest("[data-list]")) ?? fields;
    owner[field.name] = field.type === "checkbox" ? field.checked : field.value;
  }
  return fields;
}

/** @param {HTMLFormElement} form @returns {string} */
export const keyOf = (form) => [screen.dataset.subject, form.getAttribute("id"), form.dataset.key].join();

/** @param {HTMLFormElement} form */
const keep = (form) => sessionStorage.setItem(keyOf(form), JSON.stringify(fieldsOf(form)));

/** @param {HTMLFormElement} form @returns {HTMLElement} */
function addEntry(form) {
  const entries = form.querySelector(".entries");
  entries.append(form.querySelector("template").content.cloneNode(true));
  return entries.lastElementChild;
}

/** @param {HTMLElement} owner A form, or an entry of its list. @param {object} fields */
function fill(owner, fields) {
  for (const [name, value] of Object.entries(fields)) {
    if (Array.isArray(value)) {
      owner.querySelector(".entries").replaceChildren();
      for (const entry of value) fill(addEntry(owner), entry);
      continue;
    }
    const field = owner.querySelector(`[name="${name}"]`);
    if (field) field[field.type === "checkbox" ? "checked" : "value"] = value;
    if (value) field?.closest("label")?.removeAttribute("hidden");
  }
}

screen.addEventListener("changed", () => {
  for (const form of screen.querySelectorAll("form[id]")) {
    if (!restored.has(form)) fill(form, JSON.parse(sessionStorage.getItem(keyOf(form)) ?? "{}"));
    restored.add(form);
  }
});

on("input", "main form [name]", (field) => keep(field.form));

on("click", "[data-add]", (button, event) => {
  event.preventDefault();
  addEntry(button.form).querySelector("[name]").focus();
});

on("click", "[data-remove]", (button, event) => {
  event.preventDefault();
  const { form } = button;
  form.querySelector("[data-add]").focus();
  button.closest("[data-list]").remove();
  keep(form);
});
