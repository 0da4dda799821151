// The control-flow graph. Only the selected instruction's block, `this.stop`, can be reached with the Tab key.
class Graph {
  constructor(data, router) {
    Object.assign(this, { data, pane: byId("graph"), marks: new Marks("current") });
    this.blocks = [...this.pane.querySelectorAll("a")];
    this.ends = this.blocks.map((block) => block.dataset.ends.split(" ").map(Number));
    onMoveKeys(this.pane, () => this.blocks.indexOf(this.stop), this.blocks.length, (number) => {
      const row = data.addresses.indexOf(this.ends[number][0]);
      if (row >= 0) router.move({ row });
      this.stop.focus();
    });
  }

  // Return the element of the basic block that holds a row of the listing, if it is drawn.
  blockOf(row) {
    const address = this.data.addresses[row];
    return this.blocks[this.ends.findIndex(([first, last]) => first <= address && address <= last)];
  }

  show({ row, absent }) {
    const block = absent === undefined ? this.blockOf(row) : undefined;
    this.marks.set(block ? [block] : []);
    this.stop?.setAttribute("tabindex", "-1");
    this.stop = block ?? this.blocks[0];
    this.stop.setAttribute("tabindex", "0");
    this.draw();
  }

  draw() {
    const { e: x, f: y } = this.stop.firstChild.transform.baseVal[0].matrix;
    reveal(this.pane, y + ROW);
    if (x < this.pane.scrollLeft || x > this.pane.scrollLeft + this.pane.clientWidth - 170) this.pane.scrollLeft = x - 100;
  }
}

