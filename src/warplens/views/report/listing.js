const GUTTER = 116, RANGE_ROW = 13, RANGE_TOP = 72, RANGE_LEFT = 46;

// The listing, with the arrows for its dependencies, and the chart of live ranges.
class Listing {
  constructor(data, router) {
    Object.assign(this, { data, pane: byId("listing"), producers: new Marks("producer"), chosen: 0, scale: 1 });
    const lines = [...this.pane.querySelectorAll(".chunk > div")];
    this.rows = lines.filter((line) => line.id);
    this.heights = lines.flatMap((line, i) => (line.id ? [ROW * i + 1.5 * ROW] : []));
    this.pane.onclick = (event) => {
      const row = this.rows.indexOf(event.target.closest(".row"));
      if (row >= 0) router.jump({ row });
    };
    onMoveKeys(this.pane, () => this.chosen, this.rows.length, (row) => router.move({ row }));
    byId("ranges").onclick = (event) => {
      const share = (event.offsetX - RANGE_LEFT) / (event.target.clientWidth - RANGE_LEFT);
      router.jump({ row: Math.min(Math.max(Math.floor(share * this.rows.length), 0), this.rows.length - 1) }, "Listing");
    };
  }

  // Convert a position in the gutter, which is narrower on a phone, to pixels.
  x(position) {
    return Math.round(position * this.scale);
  }

  // Return the SVG path of an arrow between two rows, which runs down the gutter at `x`.
  arrow(from, to, x, kind) {
    const [start, end] = [this.heights[from] + 3, this.heights[to] - 3];
    return `<path class="${kind}" d="M${this.x(GUTTER)} ${start}H${this.x(x)}V${end}H${this.x(GUTTER)}"/>`;
  }

  // Draw an arrow from each operation to its wait, in its scoreboard's column, and one for each hazard.
  drawWaits() {
    const shapes = new Set();
    this.data.depends.forEach((found, row) => {
      for (const [producer, by, board, waiter] of found) {
        if (by === "none") shapes.add(this.arrow(producer, row, 6, by));
        if (board === null || waiter === null) continue;
        shapes.add(this.arrow(producer, waiter, 18 + 11 * board, by));
        shapes.add(`<text x="${this.x(18 + 11 * board)}" y="${this.heights[waiter]}">${board}</text>`);
      }
    });
    byId("arrows").firstChild.innerHTML = [...shapes].sort().join("");
  }

  show({ row, absent }) {
    this.rows[this.chosen].removeAttribute("aria-selected");
    this.chosen = row;
    this.isAbsent = absent !== undefined;
    if (this.isAbsent) this.pane.removeAttribute("aria-activedescendant");
    else {
      this.rows[row].setAttribute("aria-selected", "true");
      this.pane.setAttribute("aria-activedescendant", this.rows[row].id);
      reveal(this.pane, this.heights[row]);
    }
    this.drawProducers();
  }

  // Mark the instructions that the selected one depends on, with an arrow from each.
  drawProducers() {
    const depends = this.isAbsent ? [] : this.data.depends[this.chosen];
    const producers = [...new Set(depends.map(([producer]) => producer))].sort((a, b) => b - a);
    this.producers.set(producers.map((other) => this.rows[other]));
    const arrows = producers.map((producer, i) => this.arrow(producer, this.chosen, 102 - 5 * (i % 5), "chosen"));
    byId("arrows").lastChild.innerHTML = arrows.join("");
  }

  // Draw the arrows, the register pressure and the live ranges.
  draw() {
    this.scale = ((byId("arrows").getBoundingClientRect().width || GUTTER + 4) - 4) / GUTTER;
    this.drawWaits();
    this.drawProducers();
    const { ranges, pressure, addresses } = this.data, names = Object.keys(ranges);
    const { width, box, label } = surface(byId("ranges"), RANGE_TOP + RANGE_ROW * names.length + 6);
    const unit = (width - RANGE_LEFT - 4) / addresses.length, x = (row) => RANGE_LEFT + unit * row;
    const peak = Math.max(...pressure);
    pressure.forEach((count, row) => box("dim", x(row), 50, Math.max(unit - 1, 1), (-42 * count) / (peak || 1)));
    label(`${peak} R`, 4, 16);
    for (let row = 0; row < addresses.length; row += Math.ceil(64 / unit)) label(hex(addresses[row], 4), x(row), 64);
    names.forEach((name, i) => {
      const y = RANGE_TOP + RANGE_ROW * i;
      label(name, 4, y + 8, "ink");
      box("rule", x(0), y + 4, width, 1);
      for (const [a, b] of ranges[name]) box(name.includes("R") ? "accent" : "guard", x(a), y, Math.max(unit * (b - a + 1), 1), 9);
    });
    reveal(this.pane, this.heights[this.chosen]);
  }
}

