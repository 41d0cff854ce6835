// The way to the proxy: that of `keepwarm run`, or else one that this Pi starts and owns.

import { type ChildProcess, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readFile } from "node:fs/promises";
import { request } from "node:http";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";

const START_MS = 20_000;
const TIMEOUTS_TILL_HUNG = 3; // One or two may only mean a busy machine, or a suspended Pi.

/** What `keepwarm run` hands over. The token is in the `registry` file, which is private. */
export type Run = { url: string; registry: string; routes: Record<string, string> };
type Address = { url: string; token: string };
type Asking = { signal: AbortSignal; background: boolean };

export const ignore = () => undefined;

export class ProxyClient {
  private owner: Run | string;
  private address: Promise<Address>;
  private child?: ChildProcess;
  private restarting = false;
  private timeouts = 0;

  /** `owner` is the run that has a proxy, or the Python with which to start one. */
  constructor(owner: Run | string) {
    this.owner = owner;
    this.address = typeof owner === "string" ? this.start(owner) : find(owner);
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
    if (this.restarting) throw new Error("the proxy is restarting");
    try {
      const answer = await post(await this.address, what, body, asking);
      this.timeouts = 0;
      return answer;
    } catch (error) {
      this.timeouts = asking.signal.aborted ? this.timeouts + 1 : 0;
      throw error;
    }
  }

  /** After a failed call. A run looks after its own proxy. */
  async replace() {
    const mayBeSlow = this.timeouts > 0 && this.timeouts < TIMEOUTS_TILL_HUNG;
    if (typeof this.owner !== "string" || this.restarting || mayBeSlow) return;
    this.child?.kill("SIGKILL");
    this.restarting = true;
    this.address = this.start(this.owner);
    await this.address.catch(ignore);
    this.restarting = false;
  }

  /** The proxy ends when its standard input closes, as it does however Pi ends. */
  private start(python: string): Promise<Address> {
    const [secret, token] = [randomBytes(16).toString("hex"), randomBytes(16).toString("hex")];
    const child = (this.child = spawn(python, ["-P", "-m", "keepwarm.server.child"], {
      stdio: ["pipe", "pipe", "ignore"],
      detached: true, // Out of reach of Ctrl-C and Ctrl-Z.
    }));
    child.stdin.on("error", ignore);
    child.stdin.write(`${JSON.stringify({ agent: "pi", secret, control_token: token })}\n`);
    for (const handle of [child, child.stdin, child.stdout] as any[]) handle.unref();
    return new Promise((resolve, reject) => {
      const fail = (why = "the proxy did not start; try `keepwarm doctor`") => reject(Error(why));
      setTimeout(fail, START_MS).unref();
      child.on("error", () => fail()).on("close", () => fail());
      createInterface(child.stdout).on("line", (line) => {
        if (!line.startsWith('{"')) return;
        const { url, error } = JSON.parse(line);
        url ? resolve({ url, token }) : fail(error);
      });
    });
  }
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
