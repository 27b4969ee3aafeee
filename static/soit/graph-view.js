// The part of a drawn graph that its canvas shows. It keeps the whole graph in view until the reader moves it.

import { element } from "./elements.js";

export const MARGIN = 18;
// Kept free at the bottom, for the zoom buttons.
export const FOOT = 30;
const [SMALLEST, LARGEST] = [0.05, 2];
const FACTOR = 1.25;
// Below this scale a summary cannot be read, so a node's names take its room.
const FAR = 0.62;

export function viewOf(canvas, sheet) {
  let [x, y, scale, isFitted] = [0, 0, 1, true];
  const control = (label, text, onclick) => element("button", { type: "button", ariaLabel: label, title: label, onclick }, text);
  const actual = control("Actual size", "", () => view.zoom(1 / scale));

  function show() {
    // Some of the graph always stays in view.
    const within = (offset, size, room) => Math.max(60 - size * scale, Math.min(room - 60, offset));
    [x, y] = [within(x, sheet.offsetWidth, canvas.clientWidth), within(y, sheet.offsetHeight, canvas.clientHeight)];
    sheet.style.transform = `translate(${Math.round(x)}px, ${Math.round(y)}px) scale(${scale})`;
    sheet.classList.toggle("far", scale < FAR);
    canvas.style.backgroundPosition = `${x}px ${y}px`;
    actual.textContent = `${Math.round(scale * 100)}%`;
    actual.ariaLabel = `${actual.textContent}. Actual size`;
  }

  const view = {
    fit() {
      const [width, height] = [canvas.clientWidth - 2 * MARGIN, canvas.clientHeight - 2 * MARGIN - FOOT];
      if (width <= 0) return;
      scale = Math.max(SMALLEST, Math.min(1, width / sheet.offsetWidth, height / sheet.offsetHeight));
      [x, y, isFitted] = [MARGIN + (width - sheet.offsetWidth * scale) / 2, MARGIN + (height - sheet.offsetHeight * scale) / 2, true];
      show();
    },
    // After the graph or the canvas has changed its size.
    adjust: () => (isFitted ? view.fit() : canvas.clientWidth && show()),
    pan(across, down) {
      [x, y, isFitted] = [x + across, y + down, false];
      show();
    },
    // `around` is a point of the window that stays where it is. By default it is the canvas's centre.
    zoom(factor, around) {
      const { left, top, width, height } = canvas.getBoundingClientRect();
      const [atX, atY] = around ? [around[0] - left, around[1] - top] : [width / 2, height / 2];
      const change = Math.max(SMALLEST, Math.min(LARGEST, scale * factor)) / scale;
      scale *= change;
      view.pan((atX - x) * (1 - change), (atY - y) * (1 - change));
    },
    zoomIn: () => view.zoom(FACTOR),
    zoomOut: () => view.zoom(1 / FACTOR),
    reveal(node) {
      const [inner, outer] = [node.getBoundingClientRect(), canvas.getBoundingClientRect()];
      const shift = (start, end) => (inner[start] < outer[start] ? outer[start] + MARGIN - inner[start] : inner[end] > outer[end] ? outer[end] - MARGIN - inner[end] : 0);
      const [across, down] = [shift("left", "right"), shift("top", "bottom")];
      if (across || down) view.pan(across, down);
    },
    // Where a pointer is on the sheet.
    pointOf(event) {
      const { left, top } = sheet.getBoundingClientRect();
      return [(event.clientX - left) / scale, (event.clientY - top) / scale];
    },
  };
  const buttons = [control("Zoom out", "−", view.zoomOut), actual, control("Zoom in", "+", view.zoomIn), control("Fit the whole graph", "Fit", view.fit)];
  canvas.append(element("div", { className: "zoom" }, buttons));
  return view;
}
