// The table of members and stores.

import { colourOf, count, element, size } from "./text.js";

// showNodes calls pick with the place of the node that is pointed at, and with null when none is.
export function showNodes(body, status, pick) {
  // Rows are kept, so that the focus stays where it is.
  while (body.rows.length > status.nodes.length) body.deleteRow(-1);
  status.nodes.forEach((node, place) => {
    const row = body.rows[place] ?? addRow(body, place, pick);
    const number = (text, known = true) => element("td", "number", status.fromLeader && known ? text : "–");
    row.replaceChildren(
      element("td", "name", element("i", `swatch ${colourOf(place)}`), node.name),
      element("td", "", node.id === status.leader ? "leader" : node.role),
      element("td", `health ${node.health}`, node.health),
      element("td", "address", node.address),
      number(count(node.journalLag), node.role !== "store"),
      number(count(node.regionLag)),
      number(count(node.replicas)),
      number(count(node.leaders)),
      number(size(node.bytes)),
    );
  });
}

function addRow(body, place, pick) {
  const row = body.insertRow();
  row.tabIndex = 0;
  row.onpointerenter = row.onfocus = () => pick(place);
  row.onpointerleave = row.onblur = () => pick(null);
  return row;
}
