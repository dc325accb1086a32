#!/usr/bin/env bash
# Headless Chromium, alone and through Playwright, on a page that the same run serves.
# Debian: chromium fonts-dejavu-core
# Downloads: node playwright

browse() {
    timeout 120 chromium --headless --disable-gpu --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync "$@"
}

prepare() {
    new_node_project
    mkdir node_modules
    mv ~/.local/lib/node_modules/playwright-core node_modules
    rm ~/.local/bin/playwright-core
    write index.html '<button onclick="this.textContent = 123">press</button>' \
        '<script>document.title = 6 * 7</script>'
    write click.mjs <<'END'
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { chromium } from "playwright-core";

const server = createServer((_, reply) => reply.end("<!doctype html>" + readFileSync("index.html")));
await new Promise((listening) => server.listen(8000, "127.0.0.1", listening));
const browser = await chromium.launch({ executablePath: "/usr/bin/chromium" });
const page = await browser.newPage();
await page.goto("http://127.0.0.1:8000/");
await page.click("button");
// The width shows that the same font is used.
console.log(await page.textContent("button"), (await page.locator("button").boundingBox()).width);
await page.screenshot({ path: "page.png" });
await browser.close();
server.close();
END
}

work() {
    step with its own sandbox
    browse --dump-dom index.html | grep -o '<title>.*</title>'
    step without its own sandbox
    browse --no-sandbox --dump-dom index.html | grep -o '<title>.*</title>'
    step playwright
    node click.mjs
}

afterwards() {
    step screenshot
    cksum page.png
}
