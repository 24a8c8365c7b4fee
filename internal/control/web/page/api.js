// The HTTP API, as docs/http.md describes it.

let token = sessionStorage.getItem("token") ?? "";

/** Moves the token from the address, where it would be seen and shared, to the tab's storage. */
export function takeToken() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!given) return;
  sessionStorage.setItem("token", token = given);
  history.replaceState(null, "", location.pathname);
}

export const hasToken = () => token !== "";

/** An answer other than success. Any other error means that there was none. */
export class Refusal extends Error {}

/** @param {string} path @param {RequestInit} [init] @returns {Promise<Response>} */
async function open(path, init) {
  const sent = token;
  const response = await fetch("v1/" + path, { ...init, headers: sent ? { Authorization: "Bearer " + sent } : {} });
  if (response.ok) return response;
  if (response.status === 401 && sent) {
    // It is from before a restart. Looking may work without it.
    if (token === sent) sessionStorage.setItem("token", token = "");
    return open(path, init);
  }
  const failure = await response.json().catch(() => ({ error: response.statusText }));
  throw new Refusal(failure.error);
}

/** @param {string} route @param {Record<string, string>} query @returns {Promise<any>} */
export const get = async (route, query) => (await open(route + "?" + new URLSearchParams(query))).json();

/** @param {string} route @param {object} body */
export const post = async (route, body) => (await open(route, { method: "POST", body: JSON.stringify(body) })).json();

/**
 * Calls each with the objects of a stream, until it ends.
 * @param {string} route @param {AbortSignal} signal @param {(line: any) => void} each
 */
export async function follow(route, signal, each) {
  const reader = (await open(route, { signal })).body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; (chunk = await reader?.read()) && !chunk.done;) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) each(JSON.parse(line));
  }
}

/** @param {unknown} error */
export const explain = (error) => error instanceof Refusal ? error.message[0].toUpperCase() + error.message.slice(1) + "." : "ibex does not answer.";
