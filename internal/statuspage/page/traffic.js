// The rate and latency of one kind of request, from the differences between the member's totals.

import { byId, count } from "./text.js";

const trendPoints = 60;

export class Traffic {
  #kind;
  #last = null;
  #rates = [];

  constructor(kind) {
    this.#kind = kind;
    this.#part("rate").textContent = "–";
  }

  add(status) {
    const [before, now] = [this.#last, { ...status[this.#kind], at: Date.parse(status.now) }];
    this.#last = now;
    // A restart takes the totals back to zero.
    if (before === null || now.count < before.count || now.at <= before.at) return;

    const calls = now.count - before.count;
    const within = now.within.map((n, i) => n - before.within[i]);
    const rate = (1000 * calls) / (now.at - before.at);
    const share = (part) => percentile(within, now.firstMillis, part * calls);
    this.#part("rate").textContent = `${count(Math.round(rate))} /s`;
    this.#part("latency").textContent = calls === 0 ? "No requests" : `p50 ${share(0.5)}, p99 ${share(0.99)}`;

    this.#rates = [...this.#rates, rate].slice(-trendPoints);
    const [highest, offset] = [Math.max(...this.#rates, 1), trendPoints - this.#rates.length];
    this.#part("trend").setAttribute("points", this.#rates.map((r, i) => `${offset + i},${19 - (18 * r) / highest}`).join(" "));
  }

  #part(name) {
    return byId(`${this.#kind}-${name}`);
  }
}

// percentile estimates the time of the call with this rank, within its bucket.
function percentile(within, firstMillis, rank) {
  const i = within.findIndex((n) => n >= rank);
  if (i < 0) return `over ${((firstMillis * 2 ** (within.length - 1)) / 1000).toFixed(1)} s`;
  const [below, high] = [within[i - 1] ?? 0, firstMillis * 2 ** i];
  const low = i === 0 ? 0 : high / 2;
  return `${Number((low + ((high - low) * (rank - below)) / (within[i] - below)).toPrecision(2))} ms`;
}
