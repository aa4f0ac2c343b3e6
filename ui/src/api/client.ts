import { type Params, withQuery } from "../host/paths";

/** Relative to the page's <base>, which carries Airflow's base-URL prefix. */
const hostUrl = (path: string) => new URL(path, document.baseURI).href;

export const apiUrl = (route: string, params: Params = {}) =>
  hostUrl(withQuery(`triage/api/${route}`, params));

export const messageOf = (error: unknown) => (error instanceof Error ? error.message : String(error));

async function problemOf(response: Response): Promise<string> {
  if (response.status === 401) return "You are signed out. Reload the page to sign in.";
  const body = (await response.json().catch(() => null)) as { detail?: unknown } | null;
  if (typeof body?.detail === "string") return body.detail;
  if (Array.isArray(body?.detail)) {
    const faults = body.detail as { loc?: unknown[]; msg?: string }[];
    return faults.map(({ loc, msg }) => `${String(loc?.at(-1))}: ${msg}`).join("; ");
  }
  return `The server answered ${response.status} ${response.statusText}`.trim();
}

async function send(url: string, init: RequestInit): Promise<Response> {
  const response = await fetch(url, init).catch(() => {
    throw new Error("Airflow's API server cannot be reached.");
  });
  if (!response.ok) throw new Error(await problemOf(response));
  return response;
}

export async function request<T>(url: string, init: RequestInit): Promise<T> {
  const response = await send(url, init);
  return (response.status === 204 ? undefined : await response.json()) as T;
}

function writing(method: "DELETE" | "POST", body?: object): RequestInit {
  const isFile = body instanceof Blob;
  return {
    body: isFile ? body : JSON.stringify(body),
    headers: {
      "Content-Type": isFile ? "application/octet-stream" : "application/json",
      "X-Triage-Request": "1",
    },
    method,
  };
}

export const write = <T>(method: "DELETE" | "POST", url: string, body?: object) =>
  request<T>(url, writing(method, body));

/** Posts to a route's stream of server-sent events, reports each status, and returns the result. */
export async function streamed<T>(route: string, body: object, onStatus: (text: string) => void): Promise<T> {
  const response = await send(apiUrl(`${route}/stream`), writing("POST", body));
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; (chunk = (await reader?.read().catch(() => undefined))?.value) !== undefined;) {
    const events = (rest + chunk).split("\n\n");
    rest = events.pop() ?? "";
    for (const event of events) {
      const [, name, json = "{}"] = /^event: (\w+)\ndata: ([^]*)$/.exec(event) ?? [];
      const data = JSON.parse(json) as T & { detail: string; text: string };
      if (name === "result") return data;
      if (name === "error") throw new Error(data.detail);
      if (name === "status") onStatus(data.text);
    }
  }
  throw new Error("The connection was lost before the answer came.");
}

export const clearTasks = (dagId: string, body: object) =>
  write("POST", hostUrl(`api/v2/dags/${encodeURIComponent(dagId)}/clearTaskInstances`), body);
