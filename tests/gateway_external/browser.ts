// A person at the consent page, in Chromium: CHROMIUM PAGE_URL CLIENT_NAME INVITE SCREENSHOT.
// Prints the URL that the browser is sent on to.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { chromium } from "playwright-core";

const [executablePath, address, name, invite, path] = process.argv.slice(2) as [string, string, string, string, string];

const application = createServer((_, response) => response.end("back")).listen(0, "127.0.0.1");
await once(application, "listening");
const callback = `http://127.0.0.1:${(application.address() as AddressInfo).port}/callback`;
const consent = new URL(address);
consent.searchParams.set("redirect_uri", callback);

const args = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
const browser = await chromium.launch({ executablePath, args });
try {
  const page = await browser.newPage({ viewport: { width: 900, height: 760 } });
  page.setDefaultTimeout(60_000);
  const complaints: string[] = [];
  page.on("dialog", (dialog) => complaints.push(dialog.message()));
  page.on("console", (line) => /Content.Security.Policy/.test(line.text()) && complaints.push(line.text()));
  const isBack = (url: URL) => url.href.startsWith(callback);

  await page.goto(consent.href);
  await page.click("#deny");
  await page.waitForURL(isBack);
  assert.equal(new URL(page.url()).searchParams.get("error"), "access_denied");

  await page.goto(consent.href);
  assert.equal(await page.innerText("#client"), name);
  assert.equal(await page.locator("img, script").count(), 0);
  await page.fill("#invite", "pgi_mistyped");
  await page.click("#allow");
  await page.getByText("mistyped, used or expired").waitFor();
  await page.screenshot({ path });

  await page.setViewportSize({ width: 320, height: 640 });
  assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 320);
  await page.fill("#invite", invite);
  await page.press("#invite", "Enter");
  await page.waitForURL(isBack);
  assert.deepEqual(complaints, []);
  console.log(page.url());
} finally {
  await browser.close();
  application.close();
}
