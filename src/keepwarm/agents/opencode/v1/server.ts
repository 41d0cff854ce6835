// keepwarm's plugin for opencode's server: the commands that it runs get the user's own variables.

import { restoreUsersVariables } from "../variables.ts";

export default {
  id: "keepwarm-variables",
  server: async () => ({
    "shell.env": async (_: unknown, shell: any) => restoreUsersVariables(shell.env),
  }),
};
