// Elements and numbers. What comes from the member enters the page only as text, here and in every other file.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

// showIf hides an element that has nothing to say.
export function showIf(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
  byId(id).hidden = text === "";
}

export const count = (n) => BigInt(n).toLocaleString("en");

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const step = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${(bytes / 1024 ** step).toFixed(step === 0 ? 0 : 1)} ${units[step]}`;
}

export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");

// colourOf is the class of a node, by its place in the list.
export const colourOf = (place) => (place < 0 ? "no-node" : `node-${place % 8}`);
