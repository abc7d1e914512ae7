// Comments on the lines of a diff. They are kept in the browser until they are sent together.

import { on } from "./dom.js";

/** @typedef {{path: string, line: number, removed: boolean, code: string, text: string}} Comment */

const screen = document.getElementById("screen");

/** Where the comments on this task are stored, if it takes any. @returns {string | undefined} */
const key = () => screen.querySelector("[data-comments]")?.dataset.comments;

/** @returns {Comment[]} */
export const drafts = () => JSON.parse(localStorage.getItem(key() ?? "") ?? "[]");

/** Gives a function that deletes the comments that this screen has now. @returns {() => void} */
export function forgetter() {
  const [stored, sent] = [key() ?? "", drafts().map((it) => JSON.stringify(it))];
  return () => {
    const left = JSON.parse(localStorage.getItem(stored) ?? "[]").filter((it) => !sent.includes(JSON.stringify(it)));
    if (left.length) localStorage.setItem(stored, JSON.stringify(left));
    else localStorage.removeItem(stored);
  };
}

/** @param {HTMLElement} line @returns {Omit<Comment, "text">} */
function placeOf(line) {
  const code = line.querySelector("code").cloneNode(true);
  code.querySelectorAll("small").forEach((remark) => remark.remove());
  const { path } = line.closest("[data-path]").dataset;
  return { path, line: Number(line.dataset.line), removed: line.matches(".del"), code: code.textContent.slice(0, 400) };
}

/** @param {Omit<Comment, "text">} place @returns {string} */
const idOf = ({ path, line, removed, code }) => JSON.stringify([path, line, removed, code]);

/** With no text, it is deleted. @param {Omit<Comment, "text">} place @param {string} text */
function save(place, text) {
  const all = drafts().filter((it) => idOf(it) !== idOf(place));
  if (text.trim()) all.push({ ...place, text });
  all.sort((a, b) => a.path.localeCompare(b.path) || a.line - b.line);
  if (all.length) localStorage.setItem(key(), JSON.stringify(all));
  else localStorage.removeItem(key());
  list();
}

/** @param {Omit<Comment, "text">} place @returns {HTMLElement | undefined} */
const boxAt = (place) => [...screen.querySelectorAll(".comment")].find((it) => it.dataset.place === idOf(place));

/** Finds or makes the box under a line. @param {HTMLElement} line @returns {HTMLTextAreaElement} */
function boxFor(line) {
  const place = placeOf(line);
  const old = boxAt(place);
  if (old) return old.firstElementChild;
  const box = document.getElementById("comment").content.firstElementChild.cloneNode(true);
  const [text, remove] = box.children;
  box.dataset.place = idOf(place);
  text.value = drafts().find((it) => idOf(it) === idOf(place))?.text ?? "";
  text.oninput = () => save(place, text.value);
  const leave = () => {
    Object.assign(line, { tabIndex: -1 }).focus();
    if (!text.value.trim()) box.remove();
  };
  text.onkeydown = (event) => {
    if (event.key === "Escape" || (event.key === "Enter" && (event.ctrlKey || event.metaKey))) leave();
  };
  remove.onclick = () => {
    save(place, (text.value = ""));
    leave();
  };
  (line.closest(".pair") ?? line).after(box);
  return text;
}

/** @param {HTMLElement} line */
export function write(line) {
  if (key()) boxFor(line).focus();
}

/** Lists all that will be sent, as some may be on lines that this version lacks. */
function list() {
  document.getElementById("drafts")?.replaceChildren(...drafts().map((comment) => {
    const make = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
    const remove = Object.assign(make("button", "✕"), { className: "quiet", type: "button", ariaLabel: "Delete this comment" });
    remove.onclick = () => {
      save(comment, "");
      boxAt(comment)?.remove();
    };
    const row = make("p", "");
    row.append(make("code", `${comment.path}:${comment.line}`), make("span", comment.text), remove);
    return row;
  }));
}

function restore() {
  for (const comment of drafts()) {
    const lines = screen.querySelectorAll(`[data-path="${CSS.escape(comment.path)}"] [data-line="${comment.line}"]`);
    const line = [...lines].find((it) => idOf(placeOf(it)) === idOf(comment));
    if (line) boxFor(line);
  }
  list();
}

screen.addEventListener("changed", restore);
// Another tab has changed them.
addEventListener("storage", (event) => {
  if (event.key !== key()) return;
  screen.querySelectorAll(".comment").forEach((box) => box.remove());
  restore();
});

on("click", "[data-line] > i", (number) => write(number.parentElement));
