// Buttons. Each one's `data-action` is posted with the fields of the form around it.

import * as comments from "./comments.js";
import { ask } from "./connection.js";
import { on, toast } from "./dom.js";

/** Each `fieldset[data-list]` is one entry of that list. @param {HTMLFormElement | null} form @returns {object} */
function fieldsOf(form) {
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

/** @param {string} question @param {string} verb @returns {Promise<boolean>} */
function confirmed(question, verb) {
  const dialog = document.getElementById("confirm");
  dialog.querySelector("p").textContent = question;
  dialog.querySelector("[value=yes]").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

on("click", "[data-action]", async (button, event) => {
  event.preventDefault();
  // Read first, as the screen may change while the question is open.
  const { form, dataset: { action, confirm, sendsDrafts, leavesDrafts } } = button;
  const needsFields = button.matches(".primary, #follow-up");
  if (button.ariaBusy || (needsFields && form?.reportValidity() === false)) return;
  const fields = { ...fieldsOf(form), ...(sendsDrafts !== undefined && { comments: comments.drafts() }) };
  const hasUnsent = leavesDrafts !== undefined && (comments.drafts().length || fields.text?.trim());
  const question = hasUnsent ? "Your comments have not been sent. Land it without them?" : confirm;
  if (question && !(await confirmed(question, button.firstChild.textContent))) return;
  const [forget, address] = [comments.forgetter(), location.hash];
  button.ariaBusy = "true";
  try {
    const { message, go } = await ask("/action", { ...fields, ...JSON.parse(action) });
    if (sendsDrafts !== undefined || leavesDrafts !== undefined) forget();
    const box = form?.elements.text;
    if (needsFields && box && box.value === fields.text) box.value = "";
    toast(message);
    if (go && location.hash === address) location.hash = go;
  } catch (error) {
    toast(error);
  } finally {
    button.ariaBusy = null;
  }
});

on("click", "[data-add]", (button, event) => {
  event.preventDefault();
  const entries = button.form.querySelector(".entries");
  entries.append(button.form.querySelector("template").content.cloneNode(true));
  entries.lastElementChild.querySelector("[name]").focus();
});

on("click", "[data-remove]", (button, event) => {
  event.preventDefault();
  button.form.querySelector("[data-add]").focus();
  button.closest("[data-list]").remove();
});

on("keydown", "main form [name]", (field, event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  const sends = event.ctrlKey || event.metaKey;
  // In a field of one line, Enter would press the form's first button, which removes a task.
  if (sends || field.matches("input")) event.preventDefault();
  if (sends) field.form.querySelector("button.primary")?.click();
});
