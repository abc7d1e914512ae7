// Single keys. Everything can also be reached with Tab.

import * as comments from "./comments.js";
import { on } from "./dom.js";

/** Moves the focus among the elements that match. @param {string} selector @param {1 | -1} step @param {ScrollLogicalPosition} block */
function move(selector, step, block) {
  const all = [...document.querySelectorAll(selector)].filter((it) => it.matches("summary") || !it.closest("details:not([open])"));
  if (step < 0) all.reverse();
  const [now, side] = [document.activeElement, step > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING];
  const next = all.find((it) => now.compareDocumentPosition(it) & side);
  if (!next) return;
  if (next.tabIndex < 0) next.tabIndex = -1;
  next.focus({ preventScroll: true });
  (block === "start" ? next.parentElement : next).scrollIntoView({ block });
}

// In a split diff an unchanged line is there twice.
const ROWS = "[data-item], .fold, [data-line]:not(.pair > :first-child:not(.del))";
const showKeys = () => document.getElementById("keys").showModal();

/** @type {Record<string, () => void>} */
const KEYS = {
  j: () => move(ROWS, 1, "nearest"),
  k: () => move(ROWS, -1, "nearest"),
  n: () => move(".file > summary", 1, "start"),
  p: () => move(".file > summary", -1, "start"),
  c: () => document.activeElement.matches("[data-line]") && comments.write(document.activeElement),
  m: () => document.querySelector("main textarea[name]")?.focus(),
  u: () => (location.hash = document.querySelector(".trail > :last-child")?.hash.replace(location.hash, "") ?? ""),
  h: () => (location.hash = ""),
  "?": showKeys,
};

addEventListener("keydown", (event) => {
  const field = event.target.closest?.("textarea, input, select");
  if (event.key === "Escape") {
    field?.blur();
    document.getElementById("toast").replaceChildren();
  }
  if (field || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (!Object.hasOwn(KEYS, event.key)) return;
  event.preventDefault();
  KEYS[event.key]();
});

on("click", "#show-keys", showKeys);
