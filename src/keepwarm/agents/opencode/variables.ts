// What opencode starts must not inherit our settings, or another opencode would take our routes.

const OWN = "KEEPWARM_OWN_VARIABLES";
const own: Record<string, string | null> = JSON.parse(process.env[OWN] ?? "{}");

type Variables = Record<string, string | undefined>;

/** Undoes what `keepwarm run` changed. */
export function restoreUsersVariables(env: Variables, names = [...Object.keys(own), OWN]) {
  for (const name of names) {
    // A shell's variables may be laid over the process's own, which only `undefined` then hides.
    if (own[name] == null && env === process.env) delete env[name];
    else env[name] = own[name] ?? undefined;
  }
}
