const LEFT = 24, LANE = 8, TOP = 14;
const isMask = (name) => /^(U?P|CC)/.test(name);
const wordsOf = (name) => (/^R/.test(name) ? 32 : 1);

// Return the shortest text that identifies the float with these bits. A NaN is shown with its bits.
function exactFloat(word) {
  const value = new Float32Array(Uint32Array.of(word).buffer)[0];
  if (Number.isNaN(value)) return `NaN 0x${hex(word)}`;
  if (Object.is(value, -0)) return "-0.0";
  let digits = 1;
  while (Math.fround(+value.toPrecision(digits)) !== value) digits++;
  const text = String(+value.toPrecision(digits));
  return /^-?\d+$/.test(text) ? `${text}.0` : text;
}

// Guess a format, since registers have no types: integers if small, floats if of ordinary magnitude, else hex.
function likelyFormat(words) {
  if (words.every((word) => Math.abs(word | 0) < 1 << 23)) return "int";
  const nonzero = words.filter((word) => word << 1);
  return nonzero.length && nonzero.every((word) => Math.abs(((word >>> 23) & 255) - 127) < 28) ? "float" : "hex";
}

// Return the text of a register's value in each lane, or one text for a uniform register.
function formatted(name, words, lanes, format) {
  if (isMask(name)) return Array.from({ length: lanes }, (_, lane) => String((words[0] >>> lane) & 1));
  const shown = words.subarray(0, lanes), chosen = name.startsWith("B") ? "hex" : format === "auto" ? likelyFormat(shown) : format;
  return Array.from(shown, { float: exactFloat, int: (word) => String(word | 0), hex: (word) => `0x${hex(word)}` }[chosen]);
}

// The chart of one warp's lanes over time, and the table of its registers at the selected step. Each of `warps` is an
// excerpt of a warp's steps: `first` counts the steps before it, and `initial` names the registers that those wrote.
class Timeline {
  constructor(trace, words, router) {
    Object.assign(this, { warps: trace.warps, words, scrubber: byId("scrubber") });
    let position = 0;
    for (const warp of trace.warps) {
      const end = warp.steps.length - warp.faults;
      warp.before = { writes: warp.initial, start: position };
      position += warp.initial.reduce((sum, name) => sum + wordsOf(name), 0);
      warp.steps = warp.steps.map(([pc, active, executed, alive, taken, note], number) => {
        const [address, text, registers] = trace.code[pc], writes = number < end ? registers : [], start = position;
        position += writes.reduce((sum, name) => sum + wordsOf(name), 0);
        return { address, text, writes, start, active, executed, alive, taken, note: trace.notes[note] };
      });
      byId("warp").append(element("option", warp.name));
    }
    const stepAt = (position) => Math.min(Math.max(Math.floor(position), 0), this.warp.steps.length - 1);
    byId("warp").onchange = (event) => router.jump({ warp: event.target.selectedIndex });
    byId("format").onchange = () => this.show(this.place);
    this.scrubber.oninput = () => router.move({ step: +this.scrubber.value });
    byId("overview").onclick = (event) => {
      router.jump({ step: stepAt(((event.offsetX - LEFT) / (event.target.clientWidth - LEFT)) * this.warp.steps.length) });
    };
    byId("lanes").onclick = (event) => router.jump({ step: stepAt(this.first + (event.offsetX - LEFT) / this.unit) });
  }

  get warp() {
    return this.warps[this.place.warp];
  }

  // Return the place of a warp's step, which is counted from the warp's first. Leave out what the page does not have.
  find(key, step) {
    const holding = this.warps.findIndex((warp) => warp.key === key && warp.steps[step - warp.first]);
    if (holding >= 0) return { warp: holding, step: step - this.warps[holding].first };
    const warp = this.warps.findIndex((each) => each.key === key);
    return warp < 0 ? {} : { warp };
  }

  // Return the step nearest to `near` at which a warp executes the instruction at `address`, or null.
  nearest(warp, address, near) {
    const { steps } = this.warps[warp];
    for (let distance = 0; near - distance >= 0 || near + distance < steps.length; distance++) {
      for (const step of [near + distance, near - distance]) if (steps[step]?.address === address) return step;
    }
    return null;
  }

  // Return the next step at which the warp executes the same instruction, or undefined.
  nextExecution({ warp, step }) {
    const { steps } = this.warps[warp];
    const found = step === null ? -1 : steps.findIndex((other, i) => i > step && other.address === steps[step].address);
    return found < 0 ? undefined : found;
  }

  // Return the place of the next divergent branch, continuing through the other warps, or null if there is none.
  nextDivergence({ warp, step }) {
    for (let turn = 0; turn <= this.warps.length; turn++) {
      const other = (warp + turn) % this.warps.length, after = turn ? -1 : (step ?? -1);
      const found = this.warps[other].steps.findIndex(({ taken, active }, i) => i > after && taken && taken !== active);
      if (found >= 0) return { warp: other, step: found };
    }
    return null;
  }

  // Draw the overview of the warp's whole trace, and then the detailed chart.
  draw() {
    const { steps } = this.warp, { width, box } = surface(byId("overview"), 32);
    for (let x = LEFT; x < width; x++) {
      const { executed } = steps[Math.floor(((x - LEFT) / (width - LEFT)) * steps.length)];
      for (let lane = 0; lane < 32; lane++) box((executed >>> lane) & 1 ? "run" : "chosen", x, lane, 1, 1);
    }
    this.drawLanes(this.place.step);
  }

  show(place) {
    const isOtherWarp = place.warp !== this.place?.warp, now = place.step;
    this.place = place;
    const { steps, first, isCut } = this.warp, step = steps[now];
    byId("warp").selectedIndex = place.warp;
    this.scrubber.max = steps.length - 1;
    if (isOtherWarp) this.draw();
    else this.drawLanes(now);
    byId("values").hidden = !step;
    const missing = place.isUnrecorded ? "This finding came too late in its warp to be recorded." : "This warp does not run the chosen instruction in the recorded steps.";
    if (!step) return byId("step").replaceChildren(missing);
    this.scrubber.value = now;
    const masks = `active 0x${hex(step.active, 8)}, executed 0x${hex(step.executed, 8)}`;
    const said = `Step ${first + now + 1} of ${first + steps.length}${isCut ? " or more" : ""}: \`${hex(step.address, 4)}  ${step.text}\`, ${masks} `;
    const toListing = link("In the listing", "#Listing");
    const divergence = element("span", "", "divergence");
    divergence.append(...describeDivergence(this.warp, now));
    byId("step").replaceChildren(...prose(said).childNodes, toListing, divergence, element("span", step.note, "dim"));
    this.scrubber.setAttribute("aria-valuetext", said);
    this.showRegisters(now);
  }

  // Draw each lane's state at the steps around `now`, and outline that step.
  drawLanes(now) {
    const { steps, lanes } = this.warp, { width, box, label } = surface(byId("lanes"), TOP + LANE * lanes + 4);
    const unit = (this.unit = Math.min(Math.max(Math.floor((width - LEFT) / steps.length), 6), 36));
    const count = Math.floor((width - LEFT) / unit);
    this.first = Math.max(Math.min((now ?? +this.scrubber.value) - (count >> 1), steps.length - count), 0);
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
    if (now === null) return;
    const x = LEFT + unit * (now - this.first), height = LANE * lanes + 3;
    for (const place of [[x - 2, TOP - 2, 2, height], [x + unit - 1, TOP - 2, 2, height]]) box("ink", ...place);
    for (const y of [TOP - 3, TOP + height - 3]) box("ink", x - 2, y, unit + 3, 2);
  }

  // Fill the table with each register's latest value. Those that this step wrote come first.
  showRegisters(now) {
    const { steps, lanes } = this.warp, step = steps[now], values = new Map();
    for (const { writes, start } of [this.warp.before, ...steps.slice(0, now + 1)]) {
      writes.reduce((at, name) => (values.set(name, at), at + wordsOf(name)), start);
    }
    const order = (name) => (step.writes.includes(name) ? 0 : "RPCUB".indexOf(name[0]) + 1) + name;
    const names = [...values.keys()].sort((a, b) => order(a).localeCompare(order(b), "en", { numeric: true }));
    const head = element("tr");
    head.append(element("th", "lane"), ...Array.from({ length: lanes }, (_, lane) => element("th", lane)));
    const rows = names.map((name) => {
      const row = element("tr"), words = this.words.subarray(values.get(name), values.get(name) + wordsOf(name));
      const all = formatted(name, words, lanes, byId("format").value);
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

