"use strict";

// Helpers that all panes share. Each pane has `show(place)`, which displays the current selection, and `draw()`, which
// repaints it. A pane changes the selection by calling `move` or `jump` on the `Router`.
const byId = (id) => document.getElementById(id);
const ROW = 20;
const hex = (number, digits = 0) => (number >>> 0).toString(16).padStart(digits, "0");

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function link(text, href) {
  return Object.assign(element("a", text), { href });
}

// Scroll a pane, but not the page, so that the offset `y` within it is in view.
function reveal(pane, y) {
  if (y < pane.scrollTop + 2 * ROW || y > pane.scrollTop + pane.clientHeight - ROW) pane.scrollTop = y - pane.clientHeight / 2;
}

// Keeps a CSS class on one set of elements: `set` adds it to the new ones, and removes it from the old.
class Marks {
  constructor(name) {
    Object.assign(this, { name, marked: [] });
  }

  set(elements) {
    for (const each of this.marked) each.classList.remove(this.name);
    this.marked = elements;
    for (const each of elements) each.classList.add(this.name);
  }
}

// Handle the arrow, page, Home and End keys in a list of `count` items, by calling `move` with the new position.
function onMoveKeys(target, position, count, move) {
  const distances = { ArrowDown: 1, ArrowUp: -1, PageDown: 25, PageUp: -25, End: Infinity, Home: -Infinity };
  target.addEventListener("keydown", (event) => {
    if (!distances[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    move(Math.min(Math.max(position() + distances[event.key], 0), count - 1));
  });
}

// Return a paragraph in which the text between backquotes is marked as code.
function prose(text) {
  const paragraph = element("p");
  paragraph.append(...text.split("`").map((piece, i) => (i % 2 ? element("code", piece) : piece)));
  return paragraph;
}

// Clear a canvas, size it to be sharp on any screen, and return functions that draw on it in the theme's colours. A
// canvas in a hidden or tiny frame is given a minimum width.
function surface(canvas, height) {
  const width = Math.max(canvas.clientWidth, 100), scale = Math.min(devicePixelRatio, 16000 / height), pen = canvas.getContext("2d");
  Object.assign(canvas, { width: width * scale, height: height * scale });
  canvas.style.height = `${height}px`;
  pen.scale(scale, scale);
  pen.font = "10px ui-monospace, monospace";
  const colours = {};
  for (const name of ["ink", "dim", "rule", "accent", "run", "guard", "chosen"]) {
    canvas.style.color = `var(--${name})`;
    colours[name] = getComputedStyle(canvas).color;
  }
  const box = (colour, ...place) => {
    pen.fillStyle = colours[colour];
    pen.fillRect(...place);
  };
  const label = (text, x, y, colour = "dim") => {
    pen.fillStyle = colours[colour];
    pen.fillText(text, x, y);
  };
  return { width, box, label };
}

// Decode the data that `data.packed` has embedded in the page. Return the JSON and the registers' words.
async function unpack() {
  const text = atob(byId("data").textContent), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const inflated = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(inflated).arrayBuffer(), length = new Uint32Array(buffer, 0, 1)[0];
  return [JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, length))), new Uint32Array(buffer, 4 + length)];
}

