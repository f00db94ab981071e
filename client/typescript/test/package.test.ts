// The package as users get it. APP is a folder in which npm has installed its tarball and nothing else.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Action, Client, gate } from "countersign";
import { build } from "esbuild";
import createClient from "openapi-fetch";
import workerd from "workerd";

import { brokerFor, examples, start } from "./support.ts";

const { APP, SYSTEM_NODE } = process.env;

function folderIn(t, parent) {
  const folder = mkdtempSync(join(parent, "try-"));
  t.after(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

for (const page of ["client/typescript/README.md", "docs/reference/typescript.md"]) {
  test(`the first example of ${page} runs from the tarball`, async (t) => {
    const [broker, cwd] = [await brokerFor(t, ""), folderIn(t, APP)];
    // As on a laptop, it finds the address and the token in the home.
    const env = { COUNTERSIGN_HOME: broker.home };
    const program = start(t, SYSTEM_NODE, ["--input-type=module", "--eval", examples(page)[0]], { cwd, env });
    assert.equal(await program.line(), (await broker.nextPending()).id);
    assert.ok(!existsSync(join(cwd, "done.txt")));
    await broker.approve();
    assert.equal(await program.code(), 0);
    assert.ok(existsSync(join(cwd, "done.txt")));
  });
}

test("the tarball is typed", (t) => {
  const cwd = folderIn(t, APP);
  const use = `import { Action, gate } from "countersign";
    (await gate(new Action("a", { n: 1 }), { context: "chatt" })).request.id;
    (await gate(new Action("a", { n: 1 }))).args.m;`;
  writeFileSync(join(cwd, "use.ts"), use);
  const tsc = [join(import.meta.dirname, "../node_modules/typescript/bin/tsc"), "--strict", "--noEmit"];
  const { stdout } = spawnSync("node", [...tsc, "--module", "nodenext", "use.ts"], { cwd, encoding: "utf8" });
  assert.deepEqual(stdout.match(/^\S+\(\d+/gm), ["use.ts(2", "use.ts(3"], stdout);
});

test("a worker in workerd asks, resumes by its metadata, and verifies", async (t) => {
  const [broker, cwd] = [await brokerFor(t), folderIn(t, APP)];
  const contents = `import { Action, Client, verify } from "countersign";
    export default { async fetch(request, env) {
      const [client, action] = [new Client(env), new Action("refund", { amount: 250 })];
      const id = await request.text();
      const options = { context: "chat", patienceMs: 0, acceptEdits: true, metadata: { job: "7" } };
      if (!id) return Response.json(await client.gate(action, options).catch((refusal) => refusal.kind));
      const permit = await client.claim(id, action, options);
      const { voters } = await verify(permit.receipt, "refund", permit.args, await client.receiptKeys());
      return Response.json([permit.args, permit.request.metadata, voters]);
    } };`;
  const bundling = { bundle: true, format: "esm", platform: "neutral", conditions: ["workerd"] };
  await build({ stdin: { contents, resolveDir: cwd }, outfile: join(cwd, "worker.js"), ...bundling });
  const config = `using Workerd = import "/workerd/workerd.capnp";
    const config :Workerd.Config = (
      services = [
        (name = "main", worker = (modules = [(name = "main", esModule = embed "worker.js")], compatibilityDate = "2026-01-01",
          bindings = [(name = "url", text = "${broker.url}"), (name = "token", text = "${broker.token}")])),
        (name = "internet", network = (allow = ["local"]))],
      sockets = [(name = "http", address = "127.0.0.1:0", http = (), service = "main")]);`;
  writeFileSync(join(cwd, "config.capnp"), config);
  const runtime = start(t, workerd.default, ["serve", "config.capnp", "--control-fd=1"], { cwd, env: {} });
  const url = `http://127.0.0.1:${JSON.parse(await runtime.line()).port}`;
  const post = async (body) => (await fetch(url, { method: "POST", body })).json();
  assert.equal(await post(""), "pending");
  const { id } = await broker.edit({ amount: 100 });
  assert.deepEqual(await post(id), [{ amount: 100 }, { job: "7" }, ["admin"]]);
});

test("a client generated from the OpenAPI file completes a request", async (t) => {
  const broker = await brokerFor(t);
  const { paths } = await (await fetch(`${broker.url}/openapi.json`)).json();
  const api = createClient({ baseUrl: broker.url, headers: { authorization: `Bearer ${broker.token}` } });
  const action = { tool: "refund", args: '{"amount":250}' };
  const { id } = (await api.POST("/v1/Submit", { body: { action, context: "CONTEXT_CHAT" } })).data.request;
  const claim = { body: { id, action, attempt: crypto.randomUUID() } };
  assert.equal((await api.POST("/v1/Claim", claim)).error.reason, "not_approved");
  await broker.approve();
  assert.equal((await api.POST("/v1/Claim", claim)).data.permitted, true);
  for (const path of Object.keys(paths).filter((path) => path !== "/v1/Watch")) {
    assert.doesNotMatch((await api.POST(path, { body: {} })).error?.message ?? "", /no such route/);
  }
});

test("over TLS it trusts the authority of a saved login, and no other", async (t) => {
  const broker = await brokerFor(t);
  const [home, cwd] = [broker.home, folderIn(t, APP)];
  const names = [
    "-subj",
    "/CN=test",
    "-addext",
    "subjectAltName=IP:127.0.0.1",
    "-keyout",
    "key.pem",
    "-out",
    "cert.pem",
  ];
  execFileSync("openssl", ["req", "-x509", "-newkey", "rsa:2048", "-nodes", ...names], { cwd: home, stdio: "ignore" });
  writeFileSync(join(home, "countersign.toml"), '[tls]\ncert_file = "cert.pem"\nkey_file = "key.pem"');
  await broker.restart();
  const small = new Action("refund", { amount: 5 });
  const stranger = new Client({ url: broker.url, token: broker.token });
  await assert.rejects(stranger.gate(small, { reachWithinMs: 100 }), { kind: "unreachable" });

  const login = `[asking]\r\nurl = "${broker.url}"\r\ntoken = "${broker.token}"\r\nca_file = "${home}/cert.pem"\r\n`;
  writeFileSync(join(cwd, "login.toml"), `\ufeff${login}`);
  Object.assign(process.env, { COUNTERSIGN_HOME: cwd, COUNTERSIGN_URL: "", COUNTERSIGN_TOKEN: "" });
  assert.ok((await gate(small)).receipt);
  assert.throws(() => new Client({ url: "https://127.0.0.1:1" }), /there is no token/);
});
