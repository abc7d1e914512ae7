// Talking to the server. The token goes in a header, so a stream is read with fetch, not EventSource.

/** The server sends something at least every five seconds. */
const SILENCE = 15_000;
const RETRY = 1000;

/** The server does not take this page's token. */
export class Locked extends Error {}

/**
 * Takes the token, or the code for it, out of the address, so that it is not copied along with a link.
 * Storage is for one port, and so is out of reach of a task's own server.
 * @returns {Promise<void>}
 */
export async function signIn() {
  const address = new URLSearchParams(location.hash.slice(1));
  const [token, code] = [address.get("token"), address.get("code")];
  if (!token && !code) return;
  address.delete("token");
  address.delete("code");
  history.replaceState(null, "", `#${address}`);
  const given = await fetch("/token", { method: "POST", headers: bearing(token ?? code) })
    .then((answer) => (answer.ok ? answer.text() : null), () => null);
  if (given) localStorage.setItem("token", given);
}

/** @param {string | null} secret @returns {Record<string, string>} */
function bearing(secret) {
  return { authorization: `Bearer ${encodeURIComponent(secret ?? "")}` };
}

/** @param {string} path @param {RequestInit} options @returns {Promise<Response>} */
async function request(path, options) {
  const headers = { ...bearing(localStorage.getItem("token")), ...options.headers };
  const answer = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server does not answer. Check that deepcode web is running, and try again.");
  });
  if (answer.status === 401) throw new Locked("Open the link that deepcode web printed.");
  if (answer.status === 409) {
    const { message, hint } = await answer.json();
    throw new Error(hint ? `${message}\n${hint}` : message);
  }
  if (!answer.ok) throw new Error((await answer.text()) || answer.statusText);
  return answer;
}

/** With a `body`, it is a POST. @param {string} path @param {object} [body] @returns {Promise<any>} */
export async function ask(path, body) {
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  return (await request(path, body ? post : {})).json();
}

/**
 * @typedef {object} Frame
 * @property {string | null} title
 * @property {Record<string, string>} parts
 * @property {string[]} blocks
 * @property {string | null} gone
 * @property {string | null} address
 * @property {[string, string][] | null} waiting
 *
 * @typedef {object} Stream
 * @property {string} address
 * @property {string} [cursor] Where its conversation goes on from.
 * @property {(frame: Frame) => void} onFrame
 * @property {(error: Error) => void} [onLost]
 */

/**
 * Follows a stream until `signal` ends that, and connects again whenever it breaks.
 * @param {Stream} stream @param {AbortSignal} signal @returns {Promise<void>}
 */
export async function follow(stream, signal) {
  while (!signal.aborted) {
    const error = await read(stream, signal).then(() => new Error("closed"), (error) => error);
    if (signal.aborted) return;
    stream.onLost?.(error);
    await new Promise((resolve) => setTimeout(resolve, RETRY));
  }
}

/** @param {Stream} stream @param {AbortSignal} signal @returns {Promise<void>} */
async function read(stream, signal) {
  const connection = new AbortController();
  const close = () => connection.abort();
  let timer = setTimeout(close, SILENCE);
  signal.addEventListener("abort", close, { signal: connection.signal });
  try {
    const headers = stream.cursor ? { "last-event-id": stream.cursor } : {};
    const answer = await request(`/live?${stream.address}`, { headers, signal: connection.signal });
    const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let chunk; !(chunk = await reader.read()).done && !signal.aborted; ) {
      clearTimeout(timer);
      timer = setTimeout(close, SILENCE);
      rest += chunk.value;
      if (!chunk.value.includes("\n")) continue;
      const events = rest.split("\n\n");
      rest = events.pop();
      for (const event of events) {
        const field = (name) => event.split("\n").find((line) => line.startsWith(name))?.slice(name.length);
        const data = field("data:");
        if (data) stream.onFrame(JSON.parse(data));
        stream.cursor = field("id:")?.trim() ?? stream.cursor;
      }
    }
  } finally {
    clearTimeout(timer);
    close();
  }
}
