// Turns the mouse, trackpad, touch and keyboard on a canvas into moves of its view.

const STEP = 60;
// A pointer that moves less than this has tapped, not dragged.
const SLACK = 5;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function centreOf(element) {
  const { left, top, width, height } = element.getBoundingClientRect();
  return [left + width / 2, top + height / 2];
}

function neighbour(canvas, node, [across, down]) {
  const [x, y] = centreOf(node);
  const distances = [...canvas.querySelectorAll("[data-node]")].map((other) => {
    const [toX, toY] = centreOf(other);
    return { other, ahead: (toX - x) * across + (toY - y) * down, aside: Math.abs((toX - x) * down + (toY - y) * across) };
  });
  return distances.filter(({ ahead }) => ahead > 1).sort((one, two) => one.ahead + 2 * one.aside - two.ahead - 2 * two.aside)[0]?.other;
}

function followPointers(canvas, view, onTap) {
  const pointers = new Map();
  // What was pressed. A click would not do: leaving a field may redraw the canvas before the click is complete.
  let pressed = null;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button > 1 || event.target.closest(".zoom, .port")) return;
    pointers.set(event.pointerId, [event.clientX, event.clientY]);
    pressed = pointers.size === 1 && event.button === 0 ? event.target : null;
  });
  // The first click of a double click opens a panel, which moves the graph from under the second.
  canvas.addEventListener("mousedown", (event) => event.detail > 1 && (pressed = null));
  addEventListener("pointermove", (event) => {
    if (!pointers.has(event.pointerId)) return;
    const [[x, y], [toX, toY]] = [pointers.get(event.pointerId), [event.clientX, event.clientY]];
    if (pressed && Math.hypot(toX - x, toY - y) < SLACK) return;
    pressed = null;
    pointers.set(event.pointerId, [toX, toY]);
    const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
    view.pan((toX - x) / pointers.size, (toY - y) / pointers.size);
    if (!other) return;
    const [before, after] = [Math.hypot(x - other[0], y - other[1]), Math.hypot(toX - other[0], toY - other[1])];
    if (before && after) view.zoom(after / before, [(toX + other[0]) / 2, (toY + other[1]) / 2]);
  });
  for (const type of ["pointerup", "pointercancel"]) {
    addEventListener(type, (event) => pointers.delete(event.pointerId) && pressed && type === "pointerup" && onTap(pressed, false));
  }
  // A click with no pointer is the keyboard's, or a screen reader's.
  canvas.addEventListener("click", (event) => event.detail === 0 && !event.target.closest(".zoom") && onTap(event.target, true));
}

// `onTap` gets the element that was tapped, and whether the keyboard did it.
export function listen(canvas, view, { onTap, takesTheWheel }) {
  followPointers(canvas, view, onTap);
  const onWheel = (event) => {
    // A trackpad's pinch arrives as the wheel with Ctrl.
    const isZoom = event.ctrlKey || event.metaKey;
    if (!isZoom && !takesTheWheel && !canvas.contains(document.activeElement)) return;
    event.preventDefault();
    const [across, down] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 20 : 1));
    if (isZoom) view.zoom(Math.exp(-Math.max(-25, Math.min(25, down)) / 100), [event.clientX, event.clientY]);
    else if (event.shiftKey && !across) view.pan(-down, 0);
    else view.pan(-across, -down);
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
  canvas.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const arrow = ARROWS[event.key];
    if (arrow && event.target.matches("[data-node]") && !event.shiftKey) neighbour(canvas, event.target, arrow)?.focus({ preventScroll: true });
    else if (arrow) view.pan(-arrow[0] * STEP, -arrow[1] * STEP);
    else if (event.key === "+" || event.key === "=") view.zoomIn();
    else if (event.key === "-") view.zoomOut();
    else if (event.key === "0") view.fit();
    else return;
    event.preventDefault();
    if (arrow && !event.shiftKey && document.activeElement.matches("[data-node]")) view.reveal(document.activeElement);
  });
  canvas.addEventListener("keyup", (event) => event.key === "Tab" && event.target.matches(".sheet button") && view.reveal(event.target));
}
