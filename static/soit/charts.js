// Shows the values of a chart's bar beside it, while it is under the pointer or has the focus.

const readout = Object.assign(document.createElement("div"), { className: "readout", hidden: true, ariaHidden: true });
document.body.append(readout);

function show(event) {
  const bar = event.target.closest?.(".chart a");
  readout.hidden = !bar;
  if (!bar) return;
  readout.textContent = bar.getAttribute("aria-label");
  readout.style.left = "0";
  const { left, right, top } = bar.getBoundingClientRect();
  const fitsOnTheRight = right + readout.offsetWidth + 16 < innerWidth;
  readout.style.left = `${fitsOnTheRight ? right + 8 : Math.max(8, left - readout.offsetWidth - 8)}px`;
  readout.style.top = `${Math.max(8, top)}px`;
}

for (const name of ["pointerover", "focusin", "scroll"]) document.addEventListener(name, show);
document.addEventListener("keydown", (event) => event.key === "Escape" && (readout.hidden = true));
