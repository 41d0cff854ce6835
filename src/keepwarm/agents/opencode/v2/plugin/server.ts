// keepwarm's plugin for opencode's server: it sends each request through the proxy, with a label
// that says what the request is for. Whatever it is not sure of goes straight to the provider.

import { readFileSync } from "node:fs";
import { restoreUsersVariables } from "../../variables.ts";

const PURPOSES: Record<string, string> = {
  compaction: "compaction",
  title: "side",
  generate: "side",
};

type Detour = { from: string; to: string };

/** The file is deleted when `keepwarm run` ends. */
function detourOf(file: string, provider: string): Detour | undefined {
  try {
    return JSON.parse(readFileSync(file, "utf8"))[provider];
  } catch {
    return undefined;
  }
}

async function setup(ctx: any) {
  // A background service that anything of its own started would otherwise keep our settings.
  restoreUsersVariables(process.env, ["OPENCODE_CONFIG_CONTENT"]);
  await ctx.shell.hook("create.before", (shell: any) => restoreUsersVariables(shell.env));

  async function usesALogin(provider: string) {
    return (await ctx.integration.connection.active(provider))?.method === "oauth";
  }

  async function rootOf(sessionID: string): Promise<string> {
    const { parentID } = await ctx.session.get({ sessionID });
    return parentID ? rootOf(parentID) : sessionID;
  }

  // The proxy can replay only HTTP.
  await ctx.provider.transform((providers: any) => {
    for (const { provider } of providers.list()) {
      if (provider.settings?.transport !== "websocket") continue;
      if (!detourOf(ctx.options.detours, provider.id)) continue;
      providers.update(provider.id, (draft: any) => void (draft.settings.transport = "http"));
    }
  });

  await ctx.session.hook("model.request", async (request: any) => {
    const provider = request.model.providerID;
    const detour = detourOf(ctx.options.detours, provider);
    // A model or a project can have a URL of its own, and its key must go nowhere else.
    if (!detour || request.baseURL !== detour.from || (await usesALogin(provider))) return;
    const root = await rootOf(request.sessionID);
    request.baseURL = detour.to;
    request.headers["x-keepwarm-session"] = root;
    if (root !== request.sessionID) request.headers["x-keepwarm-agent"] = request.sessionID;
    if (PURPOSES[request.kind]) request.headers["x-keepwarm-purpose"] = PURPOSES[request.kind];
  });
}

export default { id: "keepwarm", setup };
