// What is on the screen: its parts, the blocks of a conversation, and the rows of a diff.

import { ask } from "./connection.js";
import { morph, on, parse, toast, update } from "./dom.js";

const screen = document.getElementById("screen");
/** The newest HTML of each part. @type {Map<string, string>} */
const parts = new Map();
/** The HTML that each part's element has. @type {WeakMap<Element, string>} */
const shown = new WeakMap();

/** Before the first frame of another screen. With `isSame`, it is another view of the same thing. @param {boolean} isSame */
export function reset(isSame) {
  parts.clear();
  document.getElementById("blocks")?.replaceChildren();
  if (isSame) return;
  screen.replaceChildren();
  shown.delete(screen);
  scrollTo(0, 0);
}

/** What the address is about. The server changes the rest of it, as when a task lands. @returns {string} */
export function subjectNow() {
  const address = new URLSearchParams(location.hash.slice(1));
  return ["run", "task", "check", "view"].map((name) => address.get(name)).join();
}

/** Past so many characters or blocks, a conversation that is being followed starts again from its newest page. */
const [MOST_TEXT, MOST_BLOCKS] = [3_000_000, 2000];

/** @param {import("./connection.js").Frame} frame @returns {boolean} Whether the conversation has to start again. */
export function apply(frame) {
  const scroller = screen.querySelector("[data-follow]");
  const wasAtEnd = !scroller || scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  for (const [id, html] of Object.entries(frame.parts)) parts.set(id, html);
  fill(screen);
  if (frame.gone) document.getElementById(frame.gone)?.remove();
  frame.blocks.forEach(place);
  if (frame.blocks.length) markAttempts();
  if (wasAtEnd) screen.querySelector("[data-follow]")?.scrollTo(0, 2 ** 30);
  changed();
  const blocks = frame.blocks.length && wasAtEnd && document.getElementById("blocks");
  return Boolean(blocks) && (blocks.childElementCount > MOST_BLOCKS || blocks.textContent.length > MOST_TEXT);
}

/** @param {Element} element */
function fill(element) {
  const html = parts.get(element.id);
  if (html !== undefined && shown.get(element) !== html) {
    morph(element, parse(html));
    shown.set(element, html);
  }
  if (element === screen) element.querySelectorAll("[data-part]").forEach(fill);
}

/** @param {string} html One block. */
function place(html) {
  const [blocks, block] = [document.getElementById("blocks"), parse(html).firstElementChild];
  const old = document.getElementById(block.id);
  if (old) return update(old, block);
  let before = blocks?.lastElementChild;
  while (before?.dataset.order > block.dataset.order) before = before.previousElementSibling;
  blocks?.insertBefore(block, before ? before.nextSibling : blocks.firstChild);
}

function markAttempts() {
  let attempt;
  for (const block of screen.querySelectorAll("[data-attempt]")) {
    block.classList.toggle("first", block.dataset.attempt !== (attempt ?? "1"));
    attempt = block.dataset.attempt;
  }
}

on("click", "[data-earlier]", async (button) => {
  const blocks = await ask(`/earlier?${button.dataset.earlier}`).catch(toast);
  if (!blocks || !button.isConnected) return;
  const [scroller, anchor] = [button.closest(".scroller"), button.nextElementSibling];
  const top = anchor.getBoundingClientRect().top;
  button.remove();
  blocks.forEach(place);
  markAttempts();
  scroller.scrollTop += anchor.getBoundingClientRect().top - top;
  scroller.focus();
});

/** Puts its rows in place of a placeholder or a fold. @param {HTMLElement} element @returns {Promise<void>} */
async function load(element) {
  if (element.ariaBusy) return;
  element.ariaBusy = "true";
  try {
    const rows = parse(await ask(`/rows?${element.dataset.rows}`));
    const first = document.activeElement === element && rows.querySelector("[data-line]");
    element.replaceWith(rows);
    if (first) Object.assign(first, { tabIndex: -1 }).focus();
    changed();
  } catch (error) {
    element.ariaBusy = null;
    if (element.matches(".pending")) element.textContent = `${error.message} Click to try again.`;
    else toast(error);
  }
}

// A fast scroll passes many placeholders, so only those that stay in view are loaded.
const inView = new Set();
let loadTimer = 0;
const observer = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) inView[isIntersecting ? "add" : "delete"](target);
  clearTimeout(loadTimer);
  loadTimer = setTimeout(() => inView.forEach((it) => (it.isConnected ? load(it) : inView.delete(it))), 30);
}, { rootMargin: "800px", scrollMargin: "800px" });

function changed() {
  for (const element of screen.querySelectorAll(".pending")) observer.observe(element);
  screen.dispatchEvent(new Event("changed"));
}

on("click", "[data-rows]", load);
on("click", "[data-jump]", (button) => {
  const file = document.getElementById(button.dataset.jump);
  file.open = true;
  file.scrollIntoView();
  file.firstElementChild.focus({ preventScroll: true });
});
