const SOURCE_CHUNK = 32;

// The source pane. It marks the selected instruction's line, and that line's other instructions in the listing.
class Source {
  constructor(data, listing, router) {
    Object.assign(this, { listing, pane: byId("source"), sameLine: new Marks("kin"), callers: new Marks("caller") });
    if (!data.source.length) {
      this.pane.append(prose(data.noSource));
      Object.assign(this.pane, { role: "note", tabIndex: -1 });
    }
    this.lines = [];
    this.linesOf = data.addresses.map(() => []);
    const elements = [];
    data.source.forEach(([file, number, text, rows], i) => {
      const [lastFile, lastNumber] = data.source[i - 1] ?? [];
      if (file !== lastFile || number !== lastNumber + 1) elements.push(element("div", file, "file"));
      const line = element("div", "", rows.length ? "line code" : "line");
      line.append(element("i", number), text);
      if (rows.length) {
        Object.assign(line, { id: `line${this.lines.length}`, role: "option" });
        for (const row of rows) this.linesOf[row].push(this.lines.length);
        this.lines.push({ line, rows, name: `${file}:${number}`, y: ROW * (elements.length + 0.5) });
      }
      elements.push(line);
    });
    for (let start = 0; start < elements.length; start += SOURCE_CHUNK) {
      const chunk = element("div", "", "chunk"), some = elements.slice(start, start + SOURCE_CHUNK);
      chunk.style.setProperty("--rows", some.length);
      chunk.append(...some);
      this.pane.append(chunk);
    }
    this.stacks = data.stacks;
    this.pane.onclick = (event) => {
      const id = event.target.closest(".code")?.id;
      if (id) router.jump(this.placeOf(+id.slice("line".length)));
    };
    if (this.lines.length) onMoveKeys(this.pane, () => this.chosen ?? -1, this.lines.length, (line) => router.move(this.placeOf(line)));
  }

  // Return the place of a line's first instruction, or of its next one if the line is already selected.
  placeOf(line) {
    const { rows } = this.lines[line];
    const next = line === this.chosen ? rows.find((row) => row > this.listing.chosen) : undefined;
    return { row: next ?? rows[0], line };
  }

  show({ row, line, absent }) {
    const lines = absent === undefined ? this.linesOf[row] : [];
    const isOwn = (other) => this.stacks[row][0]?.split("  ")[0] === this.lines[other].name;
    this.lines[this.chosen]?.line.removeAttribute("aria-selected");
    this.chosen = line ?? lines.find(isOwn);
    const chosen = this.lines[this.chosen];
    this.callers.set(lines.map((other) => this.lines[other].line));
    this.sameLine.set((chosen?.rows ?? []).map((other) => this.listing.rows[other]));
    if (!chosen) return this.pane.removeAttribute("aria-activedescendant");
    chosen.line.setAttribute("aria-selected", "true");
    this.pane.setAttribute("aria-activedescendant", chosen.line.id);
    this.draw();
  }

  draw() {
    if (this.lines[this.chosen]) reveal(this.pane, this.lines[this.chosen].y);
  }
}

