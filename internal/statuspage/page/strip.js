// The key space as a strip of regions. It wraps like a line of text, so that
// each of thousands is still wide enough to see and to point at.

import { colourOf, element, plural, size } from "./text.js";

const meanWidth = 9;
const leastWidth = 3;
const labelCharWidth = 7.3;

// layOut returns the boxes of the regions. One that reaches the end of a row goes on in the next.
function layOut(regions, rowWidth) {
  const rows = Math.ceil((regions.length * meanWidth) / rowWidth);
  const total = regions.reduce((sum, r) => sum + r.bytes, 0);
  const spare = rows * rowWidth - regions.length * leastWidth;
  const boxes = [];
  let at = 0;
  regions.forEach((region, place) => {
    const end = at + leastWidth + spare * (total === 0 ? 1 / regions.length : region.bytes / total);
    for (let row = Math.floor(at / rowWidth); row < rows && row * rowWidth < end; row++) {
      const [left, right] = [Math.max(at - row * rowWidth, 0), Math.min(end - row * rowWidth, rowWidth)];
      boxes.push({ place, row, x: left, width: right - left });
    }
    at = end;
  });
  return { rows, boxes };
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export class Strip {
  #svg;
  #details;
  #regions = [];
  #nodes = [];
  #marks = new Map();
  // The region is known by its ID, which outlasts its neighbours' splits, and the node by its place.
  #pickedRegion = null;
  #pickedNode = null;

  constructor(svg, details) {
    this.#svg = svg;
    this.#details = details;
    svg.onpointerover = (event) => event.target.dataset.place && this.#pickRegion(Number(event.target.dataset.place));
    svg.onkeydown = (event) => {
      const place = this.#pickedPlace();
      const next = { ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: this.#regions.length - 1 }[event.key];
      if (next === undefined) return;
      event.preventDefault();
      this.#pickRegion(next);
    };
    addEventListener("resize", () => this.#draw());
  }

  // marks has the kind of event that a region has just had, by its ID.
  show(regions, nodes, marks) {
    [this.#regions, this.#nodes, this.#marks] = [regions, nodes, marks];
    this.#draw();
  }

  pickNode(place) {
    this.#pickedNode = place;
    this.#draw();
  }

  #pickedPlace() {
    return Math.max(this.#regions.findIndex((r) => r.id === this.#pickedRegion), 0);
  }

  #pickRegion(place) {
    this.#pickedRegion = this.#regions[place]?.id ?? this.#pickedRegion;
    this.#describe();
  }

  #draw() {
    const rowWidth = this.#svg.clientWidth;
    if (rowWidth === 0 || this.#regions.length === 0) return;
    const { rows, boxes } = layOut(this.#regions, rowWidth);
    const pitch = Math.max(Math.min(Math.floor(160 / rows), 72), 11);
    const drawn = document.createDocumentFragment();
    for (const { place, row, x, width } of boxes) {
      const region = this.#regions[place];
      const box = { x, y: row * pitch, width: Math.max(width - 1, 0), height: pitch - 2 };
      const dimmed = this.#pickedNode !== null && !region.replicas.includes(this.#pickedNode);
      drawn.append(shape("rect", { ...box, class: `${colourOf(region.leader)} ${region.state} ${dimmed ? "dimmed" : ""}`, "data-place": place }));
      if (this.#marks.has(region.id)) {
        drawn.append(shape("rect", { ...box, height: Math.max(pitch / 6, 4), class: `mark ${this.#marks.get(region.id)}` }));
      }
      if (pitch >= 40 && width >= 70) drawn.append(...labels(region, box));
    }
    this.#svg.setAttribute("height", rows * pitch);
    this.#svg.replaceChildren(drawn);
    this.#describe();
  }

  #describe() {
    const place = this.#pickedPlace();
    const [region, next] = [this.#regions[place], this.#regions[place + 1]];
    if (region === undefined) return;
    this.#svg.querySelectorAll(".picked").forEach((box) => box.classList.remove("picked"));
    if (region.id === this.#pickedRegion) this.#svg.querySelectorAll(`[data-place="${place}"]`).forEach((box) => box.classList.add("picked"));
    const nameAt = (at) => this.#nodes[at]?.name ?? "nobody";
    this.#details.replaceChildren(
      element("b", "", `Region ${region.id}`),
      " from ", place === 0 ? "the first key" : element("code", "", region.start),
      " to ", next === undefined ? "the last" : element("code", "", next.start),
      element("br", ""),
      `${size(region.bytes)}, ${plural(region.keys, "key")}. Led by ${nameAt(region.leader)}, held by ${region.replicas.map(nameAt).join(", ")}.`,
      region.state === "normal" ? "" : ` It is ${region.state}.`,
    );
  }
}

// labels keeps the end of a key that does not fit, since that is where neighbours differ.
function labels(region, box) {
  const [room, letters] = [Math.floor((box.width - 12) / labelCharWidth), [...region.start]];
  const start = letters.length <= room ? region.start : `…${letters.slice(1 - room).join("")}`;
  const line = (up, text) => shape("text", { x: box.x + 6, y: box.y + box.height - up }, text);
  return [line(21, start), line(6, size(region.bytes))];
}
