// Asks the member for its status, again and again, and hands it to the parts of the page.

import { byId, clock, count, plural, showIf, size } from "./text.js";
import { Events } from "./events.js";
import { showNodes } from "./nodes.js";
import { Strip } from "./strip.js";
import { Traffic } from "./traffic.js";

const timeoutMillis = 5000;

const strip = new Strip(byId("strip"), byId("region"));
const events = new Events(byId("events"));
const traffic = [new Traffic("reads"), new Traffic("writes")];

// The token is kept nowhere else, so it ends with the tab.
let token = "";
let lastHeard = null;

function show(status) {
  const nameOf = (id) => status.nodes.find((n) => n.id === id)?.name;
  const healthy = status.nodes.filter((n) => n.health === "healthy").length;
  document.title = `${nameOf(status.self)} · HMETCD`;
  byId("identity").textContent = `Member ${nameOf(status.self)} of cluster ${status.cluster}`;
  byId("leader").textContent = nameOf(status.leader) ?? "None";
  byId("health").textContent = status.fromLeader ? `${healthy} of ${status.nodes.length} nodes healthy` : "The nodes' health is unknown";
  byId("revision").textContent = count(status.revision);
  byId("history").textContent = `${size(status.bytes)}, ${status.compacted === "0" ? "never compacted" : `compacted at ${count(status.compacted)}`}`;
  showIf("alarms", (status.alarms ?? []).map((a) => `Alarm ${a.kind} on ${nameOf(a.node) ?? a.node}.`).join(" "));
  showIf("trouble", status.fromLeader ? "" : "This member gets no answer from a leader. The regions are as last seen.");
  traffic.forEach((t) => t.add(status));
  showNodes(byId("nodes"), status, (place) => strip.pickNode(place));
  byId("key-space").classList.toggle("stale", !status.fromLeader);
  if (status.fromLeader) {
    byId("region-count").textContent = plural(status.regions.length, "region");
    strip.show(status.regions, status.nodes, events.add(status.events ?? []));
  }
}

// poll returns how long to wait for the next. An overview of many regions is work for the leader.
async function poll() {
  let pauseMillis = 1000;
  try {
    const sent = token;
    const response = await fetch("status", { headers: sent ? { Authorization: sent } : {}, signal: AbortSignal.timeout(timeoutMillis) });
    if (response.status === 401 || response.status === 403) {
      const reason = await response.text();
      // A login may have ended meanwhile.
      if (token === sent) askToLogIn(reason);
    } else if (response.ok) {
      const status = await response.json();
      byId("login").hidden = true;
      byId("status").hidden = false;
      show(status);
      lastHeard = Date.now();
      pauseMillis = Math.max(pauseMillis, (status.regions?.length ?? 0) / 2);
    } else {
      throw new Error(await response.text());
    }
    byId("status").classList.remove("stale");
  } catch (error) {
    const since = lastHeard === null ? "" : ` This is its state at ${clock(lastHeard)}.`;
    showIf("trouble", `Lost contact with this member (${error.message.trim()}).${since} Still trying.`);
    byId("status").classList.add("stale");
  }
  return pauseMillis;
}

function askToLogIn(reason) {
  // A wrong password's message stays until there is news.
  if (byId("login").hidden || token) byId("login-reason").textContent = reason;
  token = "";
  showIf("trouble", "");
  byId("status").hidden = true;
  byId("login").hidden = false;
}

byId("login").addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    const response = await fetch("login", { method: "POST", body: JSON.stringify(Object.fromEntries(new FormData(event.target))) });
    if (!response.ok) throw new Error(await response.text());
    token = await response.json();
    event.target.reset();
  } catch (error) {
    byId("login-reason").textContent = error.message;
  }
});

for (;;) {
  const pauseMillis = document.hidden ? 250 : await poll();
  await new Promise((resume) => setTimeout(resume, pauseMillis));
}
