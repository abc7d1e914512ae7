// Buttons. Each one's `data-action` is posted with the fields of the form around it.

import * as comments from "./comments.js";
import { ask } from "./connection.js";
import { on, toast } from "./dom.js";
import { fieldsOf, keyOf } from "./forms.js";
import { subjectNow } from "./screen.js";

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
  const [forget, subject, kept] = [comments.forgetter(), subjectNow(), form && keyOf(form)];
  button.ariaBusy = "true";
  try {
    const { message, go } = await ask("/action", { ...fields, ...JSON.parse(action) });
    if (sendsDrafts !== undefined || leavesDrafts !== undefined) forget();
    const box = form?.elements.text;
    if (needsFields && box && box.value === fields.text) box.value = "";
    if (needsFields && !box?.value) sessionStorage.removeItem(kept);
    if (message) toast(message);
    if (go && subjectNow() === subject) location.hash = go;
  } catch (error) {
    toast(error);
  } finally {
    button.ariaBusy = null;
  }
});

on("keydown", "main form [name]", (field, event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  const sends = event.ctrlKey || event.metaKey;
  // In a field of one line, Enter would press the form's first button, which removes a task.
  if (sends || field.matches("input")) event.preventDefault();
  if (sends) field.form.querySelector("button.primary")?.click();
});
