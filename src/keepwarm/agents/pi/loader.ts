// Written by `keepwarm install pi`, and removed by `keepwarm uninstall pi`.
// version 1; folders made: __FOLDERS_MADE__
//
// It asks Python where keepwarm is today, so an upgrade needs no new install.

import { execFileSync } from "node:child_process";
import { dirname, join } from "node:path";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

const PYTHON = __PYTHON__;
const LOCATE = "import importlib.util; print(importlib.util.find_spec('keepwarm').origin)";

export default async function (pi: ExtensionAPI) {
  try {
    const options = { encoding: "utf8", stdio: "pipe", timeout: 10_000 } as const;
    const origin = execFileSync(PYTHON, ["-P", "-X", "utf8", "-c", LOCATE], options).trim().split("\n").at(-1)!;
    const extension = await import(join(dirname(origin), "agents/pi/extension/keepwarm.ts"));
    extension.default(pi, PYTHON);
  } catch {
    const advice = `Run \`keepwarm install pi\` again, or delete ${__FILE__}.`;
    pi.on("session_start", (_, ctx) => {
      ctx.ui.notify(`keepwarm is no longer found in ${PYTHON}. ${advice}`, "warning");
    });
  }
}
