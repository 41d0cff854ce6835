// The base URL that is registered in place of a provider's own, and the way back from it.

import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";

/** A provider before any detour: each model's base URL, and any that an extension registered. */
type Own = { urls: Map<string, string>; registeredUrl?: string };

export class Detour {
  private pi: ExtensionAPI;
  private chosen: Record<string, string>;
  private now?: { provider: string; url: string; proxied: boolean; own: Own };

  /** `chosen` has the URLs that `--route` gave, by provider. */
  constructor(pi: ExtensionAPI, chosen: Record<string, string> = {}) {
    this.pi = pi;
    this.chosen = chosen;
  }

  /** The current model as it would be without us. `--route` has the last word on its URL. */
  describe(ctx: ExtensionContext) {
    const { model, modelRegistry: registry } = ctx;
    if (!model) return null;
    const { provider, api } = model;
    const own = this.own(ctx);
    const registered = registry.getRegisteredProviderConfig(provider);
    const pinned =
      !own.urls.has(model.id) ||
      registry.getRegisteredNativeProvider(provider) ||
      registered?.streamSimple ||
      registered?.models?.some((each) => each.baseUrl);
    return {
      provider,
      api,
      id: model.id,
      cost: model.cost,
      url: this.chosen[provider] ?? own.urls.get(model.id) ?? "",
      login: registry.isUsingOAuth(model),
      movable: !pinned,
      network: wayOut(),
    };
  }

  /** With no `proxyUrl`, calls go straight to the provider. */
  through(ctx: ExtensionContext, proxyUrl: string | undefined) {
    const provider = ctx.model?.provider;
    const url = provider && (proxyUrl ?? this.chosen[provider]);
    if (this.holds(ctx) && this.now!.url === url) return;
    this.end(ctx);
    if (!url || !this.describe(ctx)!.movable) return;
    this.now = { provider, url, proxied: Boolean(proxyUrl), own: this.own(ctx) };
    this.pi.registerProvider(provider, { baseUrl: url });
  }

  /** Whether the call that is now leaving goes to the proxy. */
  taken(ctx: ExtensionContext) {
    const now = this.now;
    if (!now?.proxied || ctx.model?.baseUrl !== now.url) return false;
    if (this.lastsOneCall(ctx)) this.through(ctx, undefined);
    return true;
  }

  /** A registered URL moves all of a provider's models, which is wrong if their URLs differ. */
  lastsOneCall(ctx: ExtensionContext) {
    return Boolean(ctx.model) && new Set(this.own(ctx).urls.values()).size > 1;
  }

  /** What another extension has registered for the provider stays. */
  end(ctx: ExtensionContext) {
    const now = this.now;
    this.now = undefined;
    const registered = now && ctx.modelRegistry.getRegisteredProviderConfig(now.provider);
    if (!now || registered?.baseUrl !== now.url) return;
    const { baseUrl: _, ...rest } = registered;
    const theirs = now.own.registeredUrl ? { ...rest, baseUrl: now.own.registeredUrl } : rest;
    this.pi.unregisterProvider(now.provider);
    if (Object.keys(theirs).length) this.pi.registerProvider(now.provider, theirs);
  }

  private holds({ model, modelRegistry }: ExtensionContext) {
    const registered = model && modelRegistry.getRegisteredProviderConfig(model.provider);
    return Boolean(this.now) && registered?.baseUrl === this.now!.url;
  }

  private own(ctx: ExtensionContext): Own {
    if (this.holds(ctx)) return this.now!.own;
    const { provider } = ctx.model!;
    const models = ctx.modelRegistry.getProvider(provider)?.getModels() ?? [];
    return {
      urls: new Map(models.map((model) => [model.id, model.baseUrl])),
      registeredUrl: ctx.modelRegistry.getRegisteredProviderConfig(provider)?.baseUrl,
    };
  }
}

/** As Pi reads these variables, which its `httpProxy` setting can add to. */
function wayOut() {
  const { env } = process;
  const http_proxy = env.http_proxy ?? env.HTTP_PROXY ?? "";
  const https_proxy = (env.https_proxy ?? env.HTTPS_PROXY) || http_proxy;
  return { https_proxy, http_proxy, no_proxy: env.no_proxy ?? env.NO_PROXY ?? "" };
}

/** The user's HTTP proxy cannot reach ours. Pi reads these variables at each call. */
export function spareLoopback() {
  const { env } = process;
  const { http_proxy, no_proxy: spared } = wayOut();
  if (!http_proxy || spared === "*" || spared.split(",").includes("127.0.0.1")) return;
  env.no_proxy = env.NO_PROXY = spared ? `${spared},127.0.0.1` : "127.0.0.1";
}
