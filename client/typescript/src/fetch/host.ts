/** A runtime with no disk, such as a serverless worker's. */

import { checkedToken, origins, variable } from "../config.ts";
import { ConfigError } from "../errors.ts";
import type { Host } from "../host.ts";

export const host: Host = {
  discover(settings) {
    const url = settings.url || variable("COUNTERSIGN_URL");
    if (!url) throw new ConfigError("give the client the broker's `url` and a `token`");
    if (settings.caFile) throw new ConfigError("`caFile` needs Node.js");
    const token = checkedToken(settings.token ?? variable("COUNTERSIGN_TOKEN"));
    return { origins: origins(url), token: () => token };
  },

  async post(url, post) {
    const response = await fetch(url, { ...post, method: "POST", redirect: "manual" });
    return { status: response.status, text: await response.text() };
  },

  locate({ project, cwd, home, site }) {
    return Promise.resolve({ project, cwd, home, site: site || variable("COUNTERSIGN_SITE") });
  },
};
