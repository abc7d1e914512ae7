// Saying in the tab's title, and in a notification, that something waits for a person.
//
// A browser keeps only six connections to one server, so one tab listens for all.

import { follow } from "./connection.js";
import { toast } from "./dom.js";

const channel = new BroadcastChannel("waiting");
const button = document.getElementById("notify");
/** An id and a sentence for each. @type {[string, string][] | null} */
let waiting = null;
let screenTitle = "";

/** @param {string} title */
export function setTitle(title) {
  screenTitle = title;
  const number = waiting?.length ?? 0;
  document.title = `${number ? `(${number}) ` : ""}${title ? `${title} · ` : ""}deepcode`;
  Object.assign(document.getElementById("waiting"), { textContent: number, hidden: !number });
}

/** @param {[string, string][]} all */
function show(all) {
  waiting = all;
  setTitle(screenTitle);
}

/** @returns {boolean} */
const isNotifying = () => window.Notification?.permission === "granted" && !localStorage.getItem("quiet");

/** @param {[string, string][]} all */
function notify(all) {
  const known = new Set(waiting?.map(([id]) => id));
  const news = all.filter(([id]) => waiting && !known.has(id));
  if (!news.length || !isNotifying() || document.hasFocus()) return;
  const body = news.slice(0, 3).map(([, words]) => words).join("\n");
  new Notification("deepcode needs you", { body, tag: news[0][0] }).onclick = () => {
    focus();
    location.hash = "";
  };
}

function label() {
  button.hidden = !window.Notification;
  button.textContent = isNotifying() ? "Stop notifying" : "Notify me";
}

button.onclick = async () => {
  if (isNotifying()) localStorage.setItem("quiet", "yes");
  else if ((await Notification.requestPermission()) === "granted") localStorage.removeItem("quiet");
  else toast(new Error("The browser blocks notifications from this page. Allow them in its site settings."));
  label();
};

export function start() {
  let isListening = false;
  channel.onmessage = ({ data }) => (data ? show(data) : isListening && waiting && channel.postMessage(waiting));
  channel.postMessage(null);
  /** @param {import("./connection.js").Frame} frame */
  const onFrame = ({ waiting: all }) => {
    if (!all) return;
    try {
      notify(all);
    } catch {
      // Some phones allow notifications only from a service worker.
    }
    show(all);
    channel.postMessage(all);
  };
  navigator.locks.request("waiting", () => {
    isListening = true;
    return follow({ address: "view=waiting", onFrame }, new AbortController().signal);
  });
  label();
}
