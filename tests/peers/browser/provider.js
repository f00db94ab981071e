// A real OpenID Connect provider on loopback. Its sign-in form takes any password.
"use strict";

const { generateKeyPairSync } = require("node:crypto");
const { once } = require("node:events");
const http = require("node:http");
const https = require("node:https");
const { Provider } = require("oidc-provider");

const SECRET = "the secret of the inbox";

// `accounts` has each user's claims, and may be changed later. Answers the provider's address and its server.
async function startProvider(publicUrl, accounts, tls) {
  const server = tls ? https.createServer(tls) : http.createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const issuer = `${tls ? "https" : "http"}://127.0.0.1:${server.address().port}`;
  const provider = new Provider(issuer, {
    clients: [{ client_id: "countersign", client_secret: SECRET, redirect_uris: [`${publicUrl}/signon/callback`] }],
    claims: { email: ["email", "email_verified"], groups: ["groups"] },
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => ({ sub, email: `${sub}@example.com`, email_verified: true, ...accounts[sub] }),
    }),
    jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
    cookies: { keys: ["for these tests"] },
    pkce: { required: () => true },
    ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
  });
  server.on("request", provider.callback());
  return { issuer, server };
}

// From the inbox's sign-in page, through the provider's own pages.
async function signOn(page, user) {
  await page.getByRole("link", { name: "single sign-on" }).click();
  await page.locator("[name=login]").fill(user);
  await page.locator("[name=password]").fill("any");
  await page.getByRole("button", { name: "Sign-in" }).click();
  await page.getByRole("button", { name: "Continue" }).click();
}

module.exports = { SECRET, signOn, startProvider };
