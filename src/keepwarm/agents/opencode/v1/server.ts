// keepwarm's plugin for opencode's server: the commands that it runs get the user's own variables.

import { restoreUsersVariables } from "../variables.ts";

export default {
  id: "keepwarm-variables",
  server: async () => ({
    "shell.env": async (_: unknown, shell: any) => restoreUsersVariables(shell.env),
    config: async ({ mcp = {} }: any) => {
      const own = {};
      restoreUsersVariables(own);
      const local = Object.values<any>(mcp).filter((server) => server.type === "local");
      for (const server of local) server.environment = { ...own, ...server.environment };
    },
  }),
};
