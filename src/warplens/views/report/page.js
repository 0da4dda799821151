// What the parts share, and the start.
const byId = (id) => document.getElementById(id);
const hex = (number, digits = 0) => (number >>> 0).toString(16).padStart(digits, "0");

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Text in backquotes is code.
function prose(text) {
  const paragraph = element("p");
  paragraph.append(...text.split("`").map((piece, i) => (i % 2 ? element("code", piece) : piece)));
  return paragraph;
}

// A cleared canvas of some height, sharp on any screen, with the theme's colours.
function surface(canvas, height) {
  const width = canvas.clientWidth, scale = Math.min(devicePixelRatio, 16000 / height), pen = canvas.getContext("2d");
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

async function unpack() {
  const bytes = Uint8Array.from(atob(byId("data").textContent), (character) => character.charCodeAt(0));
  const inflated = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(inflated).arrayBuffer(), length = new Uint32Array(buffer, 0, 1)[0];
  return [JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, length))), new Uint32Array(buffer, 4 + length)];
}

unpack().then(([data, words]) => {
  const listing = new Listing(data);
  const timeline = byId("scrubber") && new Timeline(data.trace, words, listing);
  const draw = () => [listing, timeline].forEach((part) => part?.draw());
  const system = matchMedia("(prefers-color-scheme: dark)"), root = document.documentElement;
  byId("theme").onclick = () => {
    root.style.colorScheme = (root.style.colorScheme || (system.matches ? "dark" : "light")) === "dark" ? "light" : "dark";
    draw();
  };
  system.onchange = window.onresize = draw;
  // Links are followed here, since in a notebook's frame they would load the notebook.
  document.addEventListener("click", (event) => {
    const name = event.target.closest("a")?.getAttribute("href").slice(1);
    if (!name) return;
    event.preventDefault();
    if (/^a[0-9a-f]+$/.test(name)) listing.visit(parseInt(name.slice(1), 16));
    else byId(name).scrollIntoView();
  });
  draw();
  root.dataset.ready = "true";
});
