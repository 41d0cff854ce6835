// The way to the proxy: that of `keepwarm run`, or else one that this Pi starts and owns.

import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readFile } from "node:fs/promises";
import { request } from "node:http";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";

const START_MS = 20_000;

/** What `keepwarm run` hands over. The token is in the `registry` file, which is private. */
export type Run = { url: string; registry: string; routes: Record<string, string> };
type Address = { url: string; token: string };
type Asking = { signal: AbortSignal; background: boolean };

export const ignore = () => undefined;

export class ProxyClient {
  private address: Promise<Address>;

  /** `owner` is the run that has a proxy, or the Python with which to start one. */
  constructor(owner: Run | string) {
    this.address = typeof owner === "string" ? start(owner) : find(owner);
  }

  /** Never fails. Whoever next asks the proxy hears why it did not start. */
  async started() {
    // Print mode would take the wait for its end, if nothing held the event loop open.
    const holdOpen = setTimeout(ignore, START_MS);
    await this.address.catch(ignore);
    clearTimeout(holdOpen);
  }

  async url() {
    return (await this.address).url;
  }

  async ask(what: string, body: object, asking: Asking) {
    return post(await this.address, what, body, asking);
  }
}

/** The supervisor replaces a proxy that fails, and ends when its input closes, however Pi ends. */
function start(python: string): Promise<Address> {
  const child = spawn(python, ["-P", "-m", "keepwarm.launcher.supervisor"], {
    stdio: ["pipe", "pipe", "ignore"],
    detached: true, // Out of reach of Ctrl-C and Ctrl-Z.
    windowsHide: true,
  });
  child.stdin.on("error", ignore);
  child.stdin.write(`${JSON.stringify({ agent: "pi", secret: randomBytes(16).toString("hex") })}\n`);
  for (const handle of [child, child.stdin, child.stdout] as any[]) handle.unref();
  return new Promise((resolve, reject) => {
    const fail = (why = "the proxy did not start; try `keepwarm doctor`") => reject(Error(why));
    setTimeout(fail, START_MS).unref();
    child.on("error", () => fail()).on("close", () => fail());
    createInterface(child.stdout).on("line", (line) => {
      if (!line.startsWith('{"')) return;
      const { url, token, error } = JSON.parse(line);
      url ? resolve({ url, token }) : fail(error);
    });
  });
}

async function find({ url, registry }: Run): Promise<Address> {
  return { url, token: JSON.parse(await readFile(registry, "utf8")).token };
}

function post({ url, token }: Address, what: string, body: object, { signal, background }: Asking) {
  return new Promise<any>((resolve, reject) => {
    const fail = () => reject(new Error("the proxy does not answer"));
    const headers = { authorization: `Bearer ${token}` };
    const options = { method: "POST", headers, signal, agent: false };
    request(new URL(`/_keepwarm/pi/${what}`, url), options, (response) => {
      json(response).then(response.statusCode === 200 ? resolve : fail, fail);
    })
      .on("socket", (socket) => background && socket.unref())
      .on("error", fail)
      .end(JSON.stringify(body));
  });
}
