// Shows the screen that the address names, and keeps it live while the tab is in view.

import "./actions.js";
import { follow, Locked, signIn } from "./connection.js";
import "./keys.js";
import * as screen from "./screen.js";
import * as waiting from "./waiting.js";

const [main, lost, locked] = ["screen", "lost", "locked"].map((id) => document.getElementById(id));
let connection = new AbortController();
/** @type {import("./connection.js").Stream} */
let stream;
/** What the screen is of. Its other parameters only change how that is shown. @type {string | undefined} */
let subject;

function connect() {
  connection.abort();
  connection = new AbortController();
  if (stream && !document.hidden) follow(stream, connection.signal);
}

async function navigate() {
  await signIn();
  const address = new URLSearchParams(location.hash.slice(1));
  const next = screen.subjectNow();
  let [isFirst, hash] = [true, location.hash];
  main.ariaBusy = "true";
  // Until the first frame, a click would act on the screen that was left.
  main.inert = next !== subject;
  stream = {
    address: address.toString(),
    onFrame(frame) {
      const [isStart, isNew] = [isFirst, isFirst && next !== subject];
      if (isFirst) screen.reset(!isNew);
      [isFirst, subject, main.ariaBusy, main.inert] = [false, next, null, false];
      [lost.hidden, locked.hidden, main.hidden] = [true, true, false];
      // A frame can come after a click has changed the address, and before `hashchange` says so.
      if (frame.address && location.hash === hash) {
        history.replaceState(null, "", frame.address);
        hash = location.hash;
        this.address = frame.address.slice(1);
      }
      main.dataset.subject = next;
      if (frame.title) waiting.setTitle(frame.title);
      if (screen.apply(frame) && !isStart) navigate();
      if (isNew) (main.querySelector("[data-focus]") ?? main).focus({ preventScroll: true });
    },
    onLost(error) {
      const isLocked = error instanceof Locked;
      [lost.hidden, locked.hidden, main.hidden] = [isLocked, !isLocked, isLocked];
    },
  };
  const section = { chat: "#view=chat", conversations: "#view=chat", schedules: "#view=schedules" }[address.get("view")];
  for (const link of document.querySelectorAll("#bar > a:not([class])")) {
    link.ariaCurrent = link.hash === (section ?? "") ? "page" : null;
  }
  connect();
}

addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", connect);
await navigate();
waiting.start();
