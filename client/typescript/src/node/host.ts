import * as http from "node:http";
import * as https from "node:https";
import { homedir, hostname } from "node:os";
import { isAbsolute } from "node:path";
import { text } from "node:stream/consumers";

import { variable } from "../config.ts";
import type { Host } from "../host.ts";
import { discover } from "./discover.ts";
import { realPath } from "./observe/disk.ts";
import { observe } from "./observe/index.ts";

// Agents of our own, so that the token never goes to a proxy that was meant for the web.
const agents = { http: new http.Agent({ keepAlive: true }), https: new https.Agent({ keepAlive: true }) };

export const host: Host = {
  discover,
  observe,

  async post(url, { body, ...post }, config) {
    const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
      const agent = url.startsWith("https:") ? agents.https : agents.http;
      const { request } = agent === agents.https ? https : http;
      request(url, { ...post, method: "POST", agent, ca: config.authority }, resolve)
        .on("error", reject)
        .end(body);
    });
    return { status: response.statusCode ?? 0, text: await text(response) };
  },

  async locate(place) {
    const real = (path: string): Promise<string> => realPath(isAbsolute(path) ? path : `${process.cwd()}/${path}`);
    return {
      project: await real(place.project || variable("COUNTERSIGN_PROJECT")),
      cwd: await real(place.cwd ?? ""),
      home: await real(place.home || homedir()),
      site: place.site || variable("COUNTERSIGN_SITE") || hostname(),
    };
  },
};
