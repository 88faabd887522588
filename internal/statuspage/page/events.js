// The list of splits, merges, rollbacks and moves. Each leader knows only its own, so the page gathers them.

import { clock, element } from "./text.js";

const kept = 100;
const markMillis = 6000;

const sentences = {
  split: (e) => `Region ${e.region} split, making region ${e.other}`,
  merge: (e) => `Region ${e.region} merged into region ${e.other}`,
  rollback: (e) => `Region ${e.region} did not merge into region ${e.other}`,
  move: (e) => `Region ${e.region} changed its nodes`,
};

const nameOf = (e) => `${e.at} ${e.kind} ${e.region}`;

export class Events {
  #list;
  #known = []; // oldest first
  #first = true;

  constructor(list) {
    this.#list = list;
  }

  // add returns the kind of event that each region has had just now, by its ID.
  add(events) {
    const names = new Set(this.#known.map(nameOf));
    const oldest = this.#known.length < kept ? 0 : Date.parse(this.#known[0].at);
    const news = events.filter((e) => !names.has(nameOf(e)) && Date.parse(e.at) >= oldest);
    for (const e of news) {
      this.#known.push({ ...e, seen: this.#first ? 0 : Date.now() });
      this.#list.prepend(element("li", "", element("time", "", clock(e.at)), element("b", e.kind, e.kind), sentences[e.kind](e)));
    }
    this.#known = this.#known.slice(-kept);
    while (this.#list.children.length > kept) this.#list.lastChild.remove();
    this.#first = false;

    const recent = this.#known.filter((e) => Date.now() - e.seen < markMillis);
    return new Map(recent.flatMap((e) => [[e.region, e.kind], [e.other, e.kind]]));
  }
}
