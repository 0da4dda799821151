const LEFT = 24, LANE = 8, TOP = 14;
const isMask = (name) => /^(U?P|CC)/.test(name);
const wordsOf = (name) => (/^R/.test(name) ? 32 : 1);

// Registers have no types. Small numbers are taken for integers, and ordinary magnitudes for floats.
function formatted(name, words, format) {
  if (isMask(name)) return Array.from({ length: 32 }, (_, lane) => String((words[0] >>> lane) & 1));
  if (name.startsWith("B")) format = "hex";
  if (format === "auto") {
    const isFloat = (word) => !(word << 1) || Math.abs(((word >>> 23) & 255) - 127) < 28;
    format = words.every((word) => Math.abs(word | 0) < 1 << 23) ? "int" : words.every(isFloat) ? "float" : "hex";
  }
  if (format === "float") return Array.from(new Float32Array(words.slice().buffer), (x) => String(+x.toPrecision(5)));
  return Array.from(words, (word) => (format === "int" ? String(word | 0) : `0x${hex(word)}`));
}

// The lanes of one warp over time, and its registers at the chosen step.
class Timeline {
  constructor(trace, words, listing) {
    Object.assign(this, { trace, words, listing, scrubber: byId("scrubber") });
    let position = 0;
    for (const warp of trace.warps) {
      warp.steps = warp.steps.map(([pc, active, executed, alive, note]) => {
        const [address, text, writes] = trace.code[pc], start = position;
        position += writes.reduce((sum, name) => sum + wordsOf(name), 0);
        return { address, text, writes, start, active, executed, alive, note: trace.notes[note] };
      });
      byId("warp").append(element("option", warp.name));
    }
    byId("warp").onchange = byId("format").onchange = () => this.draw();
    this.scrubber.oninput = () => this.go(+this.scrubber.value);
    byId("overview").onclick = (e) => this.go(((e.offsetX - LEFT) / (e.target.clientWidth - LEFT)) * this.warp.steps.length);
    byId("lanes").onclick = (event) => this.go(this.first + (event.offsetX - LEFT) / this.unit);
  }

  get warp() {
    return this.trace.warps[byId("warp").selectedIndex];
  }

  go(position) {
    this.scrubber.value = Math.floor(position);
    this.show();
    this.listing.choose(this.listing.data.addresses.indexOf(this.warp.steps[this.scrubber.value].address));
  }

  draw() {
    const { steps } = this.warp, { width, box } = surface(byId("overview"), 32);
    this.scrubber.max = steps.length - 1;
    for (let x = LEFT; x < width; x++) {
      const { executed } = steps[Math.floor(((x - LEFT) / (width - LEFT)) * steps.length)];
      for (let lane = 0; lane < 32; lane++) box((executed >>> lane) & 1 ? "run" : "chosen", x, lane, 1, 1);
    }
    this.show();
  }

  show() {
    const now = +this.scrubber.value, { steps } = this.warp, step = steps[now];
    this.drawLanes(now);
    const masks = `active 0x${hex(step.active, 8)}, executed 0x${hex(step.executed, 8)}`;
    const said = `Step ${now + 1} of ${steps.length}: \`${hex(step.address, 4)}  ${step.text}\`, ${masks}`;
    byId("step").replaceChildren(...prose(said).childNodes, element("br"), element("span", step.note, "dim"));
    this.scrubber.setAttribute("aria-valuetext", said);
    this.showRegisters(now);
  }

  drawLanes(now) {
    const { steps, lanes } = this.warp, { width, box, label } = surface(byId("lanes"), TOP + LANE * lanes + 4);
    const unit = (this.unit = Math.min(Math.max(Math.floor((width - LEFT) / steps.length), 6), 36));
    const count = Math.floor((width - LEFT) / unit);
    this.first = Math.max(Math.min(now - (count >> 1), steps.length - count), 0);
    for (let lane = 0; lane < lanes; lane += 4) label(lane, 2, TOP + LANE * lane + 7);
    steps.slice(this.first, this.first + count).forEach((step, i) => {
      const x = LEFT + unit * i, middle = x + (unit >> 1);
      if (i % Math.ceil(36 / unit) === 0) label(hex(step.address), x, 9);
      for (let lane = 0; lane < lanes; lane++) {
        const y = TOP + LANE * lane, has = (mask) => (mask >>> lane) & 1;
        if (has(step.executed)) box("run", x, y, unit - 1, LANE - 1);
        else if (has(step.active)) box("guard", x, y + 2, unit - 1, 3);
        else if (has(step.alive)) box("dim", middle - 1, y + 3, 1.5, 1.5);
        else label("×", middle - 3, y + 7);
      }
    });
    const x = LEFT + unit * (now - this.first), height = LANE * lanes + 3;
    for (const place of [[x - 2, TOP - 2, 2, height], [x + unit - 1, TOP - 2, 2, height]]) box("ink", ...place);
    for (const y of [TOP - 3, TOP + height - 3]) box("ink", x - 2, y, unit + 3, 2);
  }

  showRegisters(now) {
    const { steps, lanes } = this.warp, step = steps[now], values = new Map();
    for (const { writes, start } of steps.slice(0, now + 1)) {
      writes.reduce((at, name) => (values.set(name, at), at + wordsOf(name)), start);
    }
    const order = (name) => (step.writes.includes(name) ? 0 : "RPCUB".indexOf(name[0]) + 1) + name;
    const names = [...values.keys()].sort((a, b) => order(a).localeCompare(order(b), "en", { numeric: true }));
    const head = element("tr");
    head.append(element("th", "lane"), ...Array.from({ length: lanes }, (_, lane) => element("th", lane)));
    const rows = names.map((name) => {
      const row = element("tr"), words = this.words.subarray(values.get(name), values.get(name) + wordsOf(name));
      const all = formatted(name, words, byId("format").value).slice(0, lanes);
      const texts = all.every((text) => text === all[0]) ? all.slice(0, 1) : all;
      const fresh = step.writes.includes(name) ? step.executed : 0;
      const kind = (lane) => ((fresh >>> lane) & 1 ? "fresh" : (step.active >>> lane) & 1 ? "" : "idle");
      row.append(element("th", name), ...texts.map((text, lane) => element("td", text, kind(lane))));
      if (texts.length === 1) Object.assign(row.lastChild, { colSpan: lanes, style: "text-align: left", className: fresh ? "fresh" : "" });
      return row;
    });
    byId("registers").replaceChildren(head, ...rows);
  }
}
