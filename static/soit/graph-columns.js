// Stacks a graph's rows and routes its edges. Rows that pass a given height go on in a new column, as text does.

const GAP = 30;
const GAP_FOR_WORDS = 46;
const GUTTER = 40;
const LANE = 6;
const LANES = 6;

// Gives each row its `top` and `column`, and returns the columns.
function stack(rows, tallest) {
  const columns = [];
  let top = 0;
  for (const row of rows) {
    if (!columns.length || top + row.height > tallest) {
      columns.push({ left: Infinity, right: -Infinity, lanes: 0 });
      top = 0;
    }
    const column = columns.at(-1);
    Object.assign(row, { top, column });
    Object.assign(column, { left: Math.min(column.left, ...row.xs), right: Math.max(column.right, ...row.xs), bottom: top + row.height });
    top += row.height + row.gap;
  }
  let left = 0;
  for (const column of columns) {
    column.shift = left - column.left;
    column.end = column.right + column.shift;
    left = column.end + GUTTER;
  }
  return columns;
}

// A path along straight lines, with round corners.
function rounded(points) {
  const toward = ([x, y], [toX, toY]) => {
    const share = Math.min(0.5, 10 / (Math.hypot(toX - x, toY - y) || 1));
    return [x + (toX - x) * share, y + (toY - y) * share];
  };
  const corners = points.slice(1, -1).map((point, at) => `L${toward(point, points[at])} Q${point} ${toward(point, points[at + 2])}`);
  return `${corners.join(" ")} L${points.at(-1)}`;
}

// `stops` are where an edge leaves its node, passes rows, and arrives.
function route(stops, rows, startY) {
  const xOf = (stop) => stop.x + rows[stop.row].column.shift;
  let path = `M${xOf(stops[0])},${startY}`;
  stops.slice(1).forEach((stop, at) => {
    const [above, below] = [rows[stops[at].row], rows[stop.row]];
    const [x, y, toX, toY] = [xOf(stops[at]), above.top + above.height, xOf(stop), below.top];
    if (above.column === below.column && toY > y) {
      // It runs straight past its word before it bends.
      const bend = y + (above.gap - GAP);
      const middle = (bend + toY - 6) / 2;
      path += ` L${x},${bend} C${x},${middle} ${toX},${middle} ${toX},${toY - 6} L${toX},${toY}`;
    } else {
      const aside = 8 + LANE * (above.column.lanes++ % LANES);
      const [under, beside, over] = [y + aside + (above.gap - GAP) + 6, above.column.end + aside, toY - aside - 10];
      path += ` ${rounded([[x, y], [x, under], [beside, under], [beside, over], [toX, over], [toX, toY]])}`;
    }
  });
  return { path, label: { x: xOf(stops[0]), y: startY + 18 } };
}

// `ranked` is from graph-ranks.js. Each link is the indexes of its two nodes, and whether it has a word.
export function arrange({ nodes, passes }, sizes, links, tallest) {
  const rows = [];
  nodes.forEach(({ x, row }, node) => {
    rows[row] ??= { height: 0, gap: GAP, xs: [] };
    rows[row].height = Math.max(rows[row].height, sizes[node].height);
    rows[row].xs.push(x - sizes[node].width / 2, x + sizes[node].width / 2);
  });
  for (const { x, row } of passes.flat()) rows[row].xs.push(x);
  for (const [from, , hasWord] of links) if (hasWord && from >= 0) rows[nodes[from].row].gap = GAP_FOR_WORDS;
  const columns = stack(rows, tallest);
  const boxes = nodes.map(({ x, row }, node) => ({ ...sizes[node], row, left: x + rows[row].column.shift - sizes[node].width / 2, top: rows[row].top }));
  const nextX = (index) => (passes[index][0] ?? nodes[links[index][1]]).x;
  const drawn = [...links.keys()].filter((index) => links[index][0] >= 0 && links[index][1] >= 0);
  const routes = [];
  for (const index of drawn) {
    const [from, to] = links[index];
    // Branches leave side by side, so that their words do not overlap.
    const siblings = drawn.filter((other) => links[other][0] === from).sort((one, other) => nextX(one) - nextX(other));
    const apart = siblings.some((other) => links[other][2]) ? Math.min(72, 150 / siblings.length) : 0;
    const start = { ...nodes[from], x: nodes[from].x + apart * (siblings.indexOf(index) - (siblings.length - 1) / 2) };
    const between = nodes[to].row > nodes[from].row ? passes[index] : [];
    routes[index] = route([start, ...between, nodes[to]], rows, boxes[from].top + boxes[from].height);
  }
  // An edge that goes round to the next column needs room above and below.
  const lanes = Math.min(LANES, Math.max(0, ...columns.map((column) => column.lanes)));
  const [above, below] = lanes ? [14 + LANE * lanes, 26 + LANE * lanes] : [0, 0];
  const height = above + Math.max(0, ...columns.map((column) => column.bottom)) + below;
  return { boxes, routes, above, height, width: columns.at(-1)?.end ?? 0 };
}
