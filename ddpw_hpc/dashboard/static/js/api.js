// Asking the server. Paths are relative, so each request carries the token in the page's own.

export class Offline extends Error {}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function withQuery(path, values = {}) {
  const given = Object.entries(values).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export const url = (path, values) => withQuery(`api/${path}`, values);

let recheck;

/** Show why the server cannot be reached, and ask it again until it can. */
function offline(why) {
  clearTimeout(recheck);
  if (why) recheck = setTimeout(() => send(url("errands")).catch(() => {}), 2000);
  const banner = document.getElementById("offline");
  banner.hidden = !why;
  if (banner.textContent !== why) banner.textContent = why;
  return new Offline(why);
}

async function send(address, options) {
  let response;
  try {
    response = await fetch(address, options);
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw offline("The server does not answer. Is ddpw serve, or the SSH tunnel, still running?");
  }
  if (response.status === 401) {
    throw offline("The server was started again. Open the new link that it printed.");
  }
  offline("");
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

/** Status 202 says that a target is slow to answer, and that the server is still asking it. */
export async function get(path, values, signal) {
  for (;;) {
    const response = await send(url(path, values), { signal });
    if (response.status !== 202) return response.json();
    await pause(500);
  }
}

export async function post(path, values = {}) {
  const headers = { "Content-Type": "application/json" };
  return (await send(url(path), { method: "POST", headers, body: JSON.stringify(values) })).json();
}
