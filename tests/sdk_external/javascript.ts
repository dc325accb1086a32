// The JavaScript SDK. `sdk_external.rs` starts the gateway and sets the variables.

import assert from "node:assert/strict";
import dns from "node:dns";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { test, type TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import * as e2b from "e2b";

const { Sandbox, Secret, Template, Volume } = e2b;
const EVERY_BYTE = Uint8Array.from({ length: 1 << 18 }, (_, at) => at);
const UNSUPPORTED = /not supported/;

// Names under `localhost` lead to loopback, as in a browser. No other name is looked up.
const lookup = dns.lookup;
Object.assign(dns, {
  lookup(name: string, options: dns.LookupOptions, done: () => void) {
    assert.match(name, /\.localhost$/);
    lookup("127.0.0.1", options, done);
  },
});

async function create(t: TestContext, options: e2b.SandboxOpts = {}) {
  const sandbox = await Sandbox.create(options);
  t.after(() => sandbox.kill());
  return sandbox;
}

const sh = async (sandbox: e2b.Sandbox, command: string) => (await sandbox.commands.run(command)).stdout;
const ids = (sandboxes: { sandboxId: string }[]) => sandboxes.map((it) => it.sandboxId);

async function eventually(condition: () => boolean | Promise<boolean>) {
  for (const deadline = Date.now() + 60_000; !(await condition()); await sleep(50)) {
    assert(Date.now() < deadline, "it never happened");
  }
}

test("a sandbox has what it was made with, until it is killed", async (t) => {
  const sandbox = await create(t, { template: "tiny", envs: { A: "é" }, metadata: { a: "b" }, timeoutMs: 1e6 });
  const again = await Sandbox.connect(sandbox.sandboxId);
  assert.equal(await sh(again, "echo $A $USER $PWD $(</etc/greeting)"), "é user /home/user hello\n");
  const info = await sandbox.getInfo();
  assert.deepEqual([info.templateId, info.metadata, info.state], ["tiny", { a: "b" }, "running"]);
  assert.equal(Math.round((+info.endAt - +info.startedAt) / 1e4), 100);
  assert((await sandbox.getMetrics())[0].memUsed > 0);
  const running = await sandbox.commands.run("sleep 600", { background: true });
  assert.equal(await sandbox.kill(), true);
  await assert.rejects(running.wait(), e2b.TimeoutError);
  assert.deepEqual([await sandbox.isRunning(), await sandbox.kill()], [false, false]);
  await assert.rejects(sandbox.getInfo(), e2b.SandboxNotFoundError);
  await assert.rejects(sh(sandbox, "true"), e2b.SandboxError);
});

test("a time-out ends a sandbox", async (t) => {
  const sandbox = await create(t);
  await sandbox.setTimeout(1000);
  await eventually(async () => !(await sandbox.isRunning()));
});

test("a list has filters, an order and pages", async (t) => {
  const metadata = { "a b&c=d%20+é": `${crypto.randomUUID()} &=%2B+/é` };
  const made = [await create(t, { metadata }), await create(t, { metadata }), await create(t, { metadata })];
  await made[0].pause();
  const pages = Sandbox.list({ query: { metadata, startedAfter: new Date(0) }, order: "asc", limit: 2 });
  assert.deepEqual(ids([...(await pages.nextItems()), ...(await pages.nextItems())]), ids(made));
  assert.equal(pages.hasNext, false);
  const paused = await Sandbox.list({ query: { metadata, state: ["paused"] } }).nextItems();
  assert.deepEqual(ids(paused), [made[0].sandboxId]);
});

test("pauses, forks and snapshots keep the files", async (t) => {
  const source = await create(t);
  await source.files.write("note", "kept");
  const snapshot = await source.createSnapshot({ name: "from-javascript" });
  assert.deepEqual(await source.listSnapshots().nextItems(), [snapshot]);
  const copies = [...(await source.fork({ count: 2 })), await Sandbox.create(snapshot.snapshotId)];
  assert.deepEqual([await source.pause(), await source.betaPause()], [true, false]);
  for (const copy of [...copies, await source.connect()]) {
    assert(copy instanceof Sandbox);
    assert.equal(await copy.files.read("note"), "kept");
    await copy.kill();
  }
  assert.equal(await Sandbox.deleteSnapshot(snapshot.snapshotId), true);
});

test("a key has its own sandboxes and quota", async (t) => {
  const [mine, apiKey] = [await create(t), process.env.SMALL_KEY];
  await assert.rejects(Sandbox.connect(mine.sandboxId, { apiKey }), e2b.SandboxNotFoundError);
  await Promise.all([create(t, { apiKey }), create(t, { apiKey })]);
  await assert.rejects(create(t, { apiKey }), e2b.RateLimitError);
  await assert.rejects(create(t, { apiKey: `e2b_${"0".repeat(40)}` }), e2b.AuthenticationError);
});

test("commands stream, take input, are rejoined, killed and timed out", async (t) => {
  const { commands } = await create(t);
  const failing = commands.run("echo $A $PWD; echo é >&2; exit 3", { envs: { A: "1" }, cwd: "/tmp" });
  await assert.rejects(failing, { stdout: "1 /tmp\n", stderr: "é\n", exitCode: 3 });
  const first = await commands.run("cat", { background: true, stdin: true });
  await first.disconnect();
  assert.deepEqual((await commands.list()).map((it) => it.pid), [first.pid]);
  let streamed = "";
  const second = await commands.connect(first.pid, { onStdout: (text) => void (streamed += text) });
  await second.sendStdin("early");
  await eventually(() => streamed === "early");
  await second.closeStdin();
  assert.equal((await second.wait()).exitCode, 0);
  const sleeper = await commands.run("sleep 600", { background: true });
  assert.equal(await sleeper.kill(), true);
  await assert.rejects(sleeper.wait(), e2b.CommandExitError);
  assert.equal(await commands.kill(sleeper.pid), false);
  await assert.rejects(commands.run("sleep 600", { timeoutMs: 500 }), e2b.TimeoutError);
  await eventually(async () => (await commands.list()).length === 0);
});

test("a terminal is resized, rejoined and killed", async (t) => {
  const { pty } = await create(t);
  let screen = "";
  const onData = (data: Uint8Array) => void (screen += Buffer.from(data));
  const first = await pty.create({ rows: 11, cols: 99, onData });
  await first.disconnect();
  const second = await pty.connect(first.pid, { onData });
  await pty.resize(first.pid, { rows: 22, cols: 88 });
  await pty.sendInput(first.pid, Buffer.from("stty size\n"));
  await eventually(() => screen.includes("22 88"));
  assert.equal(await pty.kill(first.pid), true);
  await assert.rejects(second.wait(), e2b.CommandExitError);
});

test("any bytes come back, however they were sent", async (t) => {
  const { files } = await create(t);
  const blob = new Blob([EVERY_BYTE]);
  await files.write("buffer", EVERY_BYTE.buffer);
  await files.write("raw", blob, { useOctetStream: true });
  await files.write("gzip", blob, { gzip: true });
  await files.write("stream", blob.stream());
  const odd = ['a "b"', "é\\😀", "100%25"];
  await files.writeFiles(odd.map((path) => ({ path, data: blob })));
  for (const name of ["buffer", "raw", "gzip", "stream", ...odd]) {
    assert.deepEqual(await files.read(name, { format: "bytes" }), EVERY_BYTE, name);
  }
  assert.deepEqual(await new Response(await files.read("raw", { format: "stream" })).bytes(), EVERY_BYTE);
  assert.equal((await files.read("raw", { format: "blob", gzip: true })).size, EVERY_BYTE.length);
  await files.write("raw", "");
  assert.equal(await files.read("raw"), "");
  await assert.rejects(files.read("absent"), e2b.FileNotFoundError);
});

test("entries are made, described, watched, renamed and removed", async (t) => {
  const { files } = await create(t);
  assert.deepEqual([await files.makeDir("top/sub"), await files.makeDir("top/sub")], [true, false]);
  const events: string[] = [];
  const watcher = await files.watchDir("top", (it) => void events.push(`${it.type} ${it.name}`), { recursive: true });
  await files.write("top/sub/f", "abc", { metadata: { by: "me" } });
  await eventually(() => events.includes("write sub/f"));
  await watcher.stop();
  await files.rename("top/sub/f", "top/sub/g");
  const { size, owner, type, metadata } = await files.getInfo("top/sub/g");
  assert.deepEqual([size, owner, type, metadata], [3, "user", "file", { by: "me" }]);
  assert.deepEqual((await files.list("top", { depth: 2 })).map((it) => it.name), ["sub", "g"]);
  await files.remove("top");
  assert.equal(await files.exists("top"), false);
});

test("signed URLs need no key", async (t) => {
  const [sandbox, body] = [await create(t), new FormData()];
  body.set("file", new Blob([EVERY_BYTE]), "named in the form");
  for (const path of ["a b+é", undefined]) {
    assert.equal((await fetch(await sandbox.uploadUrl(path), { method: "POST", body })).status, 200);
    const url = await sandbox.downloadUrl(path ?? "named in the form", { useSignatureExpiration: 600 });
    assert.deepEqual(await (await fetch(url)).bytes(), EVERY_BYTE);
  }
  assert.equal((await fetch(await sandbox.downloadUrl("a b+é", { useSignatureExpiration: -10 }))).status, 401);
});

test("a port takes HTTP and WebSockets", async (t) => {
  const sandbox = await create(t);
  await sandbox.files.write("server.py", readFileSync(`${import.meta.dirname}/server.py`, "utf8"));
  const server = await sandbox.commands.run("python3 server.py", { background: true });
  await eventually(() => server.stdout.includes("listening"));
  await server.disconnect();
  assert.equal((await (await fetch(`http://${sandbox.getHost(8000)}/a?b`)).json()).path, "/a?b");
  const socket = new WebSocket(`ws://${sandbox.getHost(8000)}/`);
  await once(socket, "open");
  socket.send("hello");
  assert.equal((await once(socket, "message"))[0].data, "HELLO");
  socket.close();
});

test("the network narrows", async (t) => {
  const sandbox = await create(t, { apiKey: process.env.NETWORK_KEY, allowInternetAccess: false });
  const request = `curl --fail --max-time 30 http://127.0.0.1:${process.env.OPEN_PORT}`;
  await assert.rejects(sh(sandbox, request), e2b.CommandExitError);
  await sandbox.updateNetwork({ denyOut: [e2b.ALL_TRAFFIC], allowOut: ["127.0.0.1"] });
  assert.equal(await sh(sandbox, request), "reached");
});

test("git commits", async (t) => {
  const { git } = await create(t);
  await git.init("work", { initialBranch: "main" });
  await git.commit("work", "One", { allowEmpty: true, authorName: "Ada", authorEmail: "ada@example.org" });
  assert.deepEqual((await git.branches("work")).branches, ["main"]);
});

test("what isn't supported raises the SDK's own error", async (t) => {
  const [sandbox, recipe] = [await create(t), Template().fromTemplate("base")];
  const refusals: [() => Promise<unknown>, new (message: string) => Error, RegExp?][] = [
    [() => sandbox.commands.run("true", { user: "root" }), e2b.SandboxError, /"root" is refused/],
    [() => sandbox.files.write("f", "", { user: "root" }), e2b.SandboxError, /"root" is refused/],
    [() => sandbox.getMcpToken(), e2b.SandboxError, /"root" is refused/],
    [() => sandbox.pause({ keepMemory: true }), e2b.SandboxError],
    [() => create(t, { template: "absent" }), e2b.SandboxError, /template add/],
    [() => create(t, { mcp: { duckduckgo: {} } }), e2b.SandboxError],
    [() => create(t, { volumeMounts: { "/data": "a" } }), e2b.SandboxError],
    [() => create(t, { network: { httpsPorts: [8443] } }), e2b.SandboxError],
    [() => Template.build(recipe, "new"), e2b.BuildError],
    [() => Template.getBuildStatus({ templateId: "a", buildId: "b" }), e2b.BuildError],
    [() => Template.exists("tiny"), e2b.TemplateError],
    [() => Template.assignTags("tiny", "a"), e2b.TemplateError],
    [() => Volume.create("a"), e2b.VolumeError],
    [() => Volume.destroy("a"), e2b.VolumeError],
    [() => Secret.create("a", "b"), e2b.SecretError],
    [() => Secret.exists("a"), e2b.SecretError],
  ];
  for (const [call, kind, message = UNSUPPORTED] of refusals) {
    await assert.rejects(call, (error) => error instanceof kind && message.test(error.message), `${call}`);
  }
});

test("the manual names every call", () => {
  const page = readFileSync(`${import.meta.dirname}/../../docs/sandbox-api.md`, "utf8");
  const plain = (name: string) => name.replaceAll("_", "").toLowerCase();
  const named = new Set(Array.from(page.matchAll(/`([\w.]+)/g), (it) => plain(it[1])));
  // Only the declarations tell a public method from a private one.
  const types = readFileSync(new URL("index.d.ts", import.meta.resolve("e2b")), "utf8");
  const owners = {
    ...{ Sandbox: "", SandboxApi: "", Commands: "commands.", CommandHandle: "handle.", Pty: "pty." },
    ...{ Filesystem: "files.", WatchHandle: "watcher.", Git: "git.", Volume: "Volume.", Secret: "Secret." },
  };
  for (const [owner, prefix] of Object.entries(owners)) {
    const body = types.split(`declare class ${owner} `)[1].split("\n}")[0];
    const calls = Array.from(body.matchAll(/^  (?:static )?(?!constructor)(\w+)[(<]/gm), (it) => prefix + it[1]);
    assert(calls.length > 0, owner);
    assert.deepEqual(calls.filter((it) => !named.has(plain(it))), []);
  }
});
