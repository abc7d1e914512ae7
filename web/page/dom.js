// Putting the server's HTML on the page, without losing what a person has typed, opened or focused.

// The content policy lets no other code turn text into HTML.
const policy = window.trustedTypes?.createPolicy("server", { createHTML: (html) => html });

/** @param {string} html From the server, which has escaped all text in it. @returns {DocumentFragment} */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = policy?.createHTML(html) ?? html;
  const fragment = document.importNode(template.content, true);
  for (const element of fragment.querySelectorAll("[data-style]")) applyStyle(element);
  return fragment;
}

/** The policy forbids the attribute, and allows the property. @param {HTMLElement} element */
function applyStyle(element) {
  element.style.cssText = element.dataset.style ?? "";
}

/** Gives `parent` the children of `wanted`, keeping the nodes that match. @param {Node} parent @param {Node} wanted */
export function morph(parent, wanted) {
  const named = new Map([...parent.childNodes].filter((node) => node.id).map((node) => [node.id, node]));
  const ids = new Set([...wanted.childNodes].map((node) => node.id));
  // A node loses focus when it is moved, so those that have gone are taken out first.
  for (const [id, node] of named) if (!ids.has(id)) node.remove();
  let next = parent.firstChild;
  for (const node of [...wanted.childNodes]) {
    let old = node.id ? named.get(node.id) : next?.id ? null : next;
    if (old?.nodeName !== node.nodeName || old?.dataset?.key !== node.dataset?.key) old = null;
    if (!old) {
      parent.insertBefore(node, next);
      continue;
    }
    while (node.id && next && !next.id) {
      const passed = next;
      next = next.nextSibling;
      passed.remove();
    }
    if (old === next) next = next.nextSibling;
    else parent.insertBefore(old, next);
    update(old, node);
  }
  while (next?.nextSibling) next.nextSibling.remove();
  next?.remove();
}

/** Makes `old` like `node`. @param {Node} old @param {Node} node */
export function update(old, node) {
  if (!(old instanceof Element)) {
    if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
    return;
  }
  // The same key means the same content, and whatever the page has added to it stays.
  if (old.dataset.key) return;
  const isStyled = old.dataset.style !== node.dataset.style;
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    const value = node.getAttribute(name);
    if (["open", "style", "aria-busy"].includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (isStyled) applyStyle(old);
  if (!("part" in old.dataset)) morph(old, node);
}

/**
 * Handles an event of any element that matches `selector`, now or later.
 * @param {string} type @param {string} selector @param {(element: HTMLElement, event: Event) => void} handle
 */
export function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) handle(element, event);
  });
}

let toastTimer = 0;

/** An error stays until it is clicked away. @param {string | Error} news */
export function toast(news) {
  const [element, isError] = [document.getElementById("toast"), news instanceof Error];
  const clear = () => element.replaceChildren();
  const text = isError ? news.message.replace(/^./gm, (first) => first.toUpperCase()) : news;
  const code = (textContent) => Object.assign(document.createElement("code"), { textContent });
  element.replaceChildren(...text.split("`").map((piece, at) => (at % 2 ? code(piece) : piece)));
  element.className = isError ? "bad" : "good";
  element.onclick = () => getSelection().isCollapsed && clear();
  clearTimeout(toastTimer);
  toastTimer = isError ? 0 : setTimeout(clear, 5000);
}
