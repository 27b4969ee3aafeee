// Lets a chat's message take files that are picked, pasted or dropped, and lists them until it is sent.
// The picker still works without this script.

import { element } from "./elements.js";

const composer = document.querySelector("[data-composer]");
const picker = composer.querySelector("input[type=file]");
const list = composer.querySelector("[data-attached]");
const problem = composer.querySelector("[data-attach-problem]");
const message = composer.querySelector("textarea");
const area = composer.parentElement;
const MIB = 1024 * 1024;

// Each file that will be sent, with its item in the list.
const items = new Map();

function sizeOf(bytes) {
  if (bytes < 1024) return bytes === 1 ? "1 byte" : `${bytes} bytes`;
  return bytes < MIB ? `${(bytes / 1024).toFixed(1)} KB` : `${(bytes / MIB).toFixed(1)} MB`;
}

function obstacleTo(file) {
  const [mostFiles, mostBytes] = [Number(picker.dataset.mostFiles), Number(picker.dataset.mostBytes)];
  const total = [...items.keys()].reduce((sum, one) => sum + one.size, file.size);
  if (!file.size) return "it is empty";
  // Browsers give TypeScript's .ts the type of a video.
  const isRecording = /^(audio|video)\//.test(file.type) && !/\.m?ts$/.test(file.name);
  if (isRecording) return "an agent takes pictures and documents, and not sound or video";
  if (items.size >= mostFiles) return `a message takes at most ${mostFiles} files`;
  return total > mostBytes ? `a message's files may have ${mostBytes / MIB} MB in all` : "";
}

function itemFor(file) {
  const remove = () => {
    items.delete(file);
    problem.hidden = true;
    show();
    message.focus();
  };
  const chip = element(
    "span",
    { className: "file" },
    element("span", { className: "file-name" }, file.name),
    element("span", { className: "subtle" }, sizeOf(file.size)),
    element("button", { type: "button", "aria-label": `Remove ${file.name}`, onclick: remove }, "×"),
  );
  if (/^image\/(png|jpeg|gif|webp)$/.test(file.type)) {
    // The content security policy allows data: pictures, and not blob: ones.
    const reader = new FileReader();
    reader.onload = () => chip.prepend(element("img", { src: reader.result, alt: "" }));
    reader.readAsDataURL(file);
  }
  return element("li", {}, chip);
}

function show() {
  const chosen = new DataTransfer();
  for (const file of items.keys()) chosen.items.add(file);
  picker.files = chosen.files;
  list.replaceChildren(...items.values());
  list.hidden = !items.size;
}

function add(files) {
  const refusals = [];
  for (const file of [...files]) {
    const isSame = (one) => ["name", "size", "lastModified"].every((part) => one[part] === file[part]);
    if ([...items.keys()].some(isSame)) continue;
    const obstacle = obstacleTo(file);
    if (obstacle) refusals.push(`${file.name} was not attached: ${obstacle}.`);
    else items.set(file, itemFor(file));
  }
  problem.textContent = refusals.join(" ");
  problem.hidden = !refusals.length;
  show();
}

picker.addEventListener("change", () => {
  add(picker.files);
  message.focus();
});
// Some browsers empty the picker when their dialog is canceled, and some fill it again after Back.
picker.addEventListener("cancel", show);
addEventListener("pageshow", () => add(picker.files));

message.addEventListener("paste", (event) => {
  const { files, types } = event.clipboardData;
  // Office programs copy a picture of the text too, and the text is what was meant.
  if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  add(files);
});

// The whole page takes a drop, since a file that misses would replace the page and lose the message.
const hasFiles = (event) => event.dataTransfer.types.includes("Files");
addEventListener("dragover", (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  area.classList.add("takes-drop");
});
addEventListener("dragleave", (event) => event.relatedTarget || area.classList.remove("takes-drop"));
addEventListener("drop", (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  area.classList.remove("takes-drop");
  add(event.dataTransfer.files);
  message.focus();
});
