// The search box. A register's name finds the instructions that read or write it, even as part of a pair. Any other
// query is matched against the text and the address, and an address goes first to its own instruction.
class Search {
  constructor(data, listing, router) {
    Object.assign(this, { data, listing, router, box: byId("search"), marks: new Marks("match"), found: [] });
    this.box.oninput = () => this.type();
    this.box.onkeydown = (event) => {
      if (event.key === "Enter") this.next(event.shiftKey);
    };
    document.addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target === this.box || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      this.box.select();
      this.box.focus();
    });
  }

  // Find and highlight the rows that match a query.
  find(query) {
    if (query === this.query) return;
    this.query = query;
    const { rows } = this.listing, wanted = query.trim().toUpperCase().replace(/\s+/g, " ");
    this.texts ??= rows.map((row) => [...row.children].slice(0, 3).map((cell) => cell.textContent.toUpperCase()).join("  "));
    const isRegister = /^(U?[RP]|B)\d+$/.test(wanted), named = isRegister && new RegExp(`\\b${wanted}\\b`);
    const address = /^0X[0-9A-F]+$/.test(wanted) ? Number(wanted) : NaN;
    const matches = (row) =>
      isRegister
        ? this.data.registers[row].includes(wanted) || named.test(rows[row].children[1].textContent)
        : this.texts[row].includes(wanted) || this.data.addresses[row] === address;
    this.wanted = wanted;
    this.rowAtAddress = this.data.addresses.indexOf(address);
    this.found = wanted ? [...rows.keys()].filter(matches) : [];
    this.marks.set(this.found.map((row) => rows[row]));
  }

  // Select the first match from the row that was selected when the typing began. Only its first key adds to the history.
  type() {
    const goesOn = this.typedPlace === this.router.place;
    if (!goesOn) this.origin = this.listing.chosen;
    this.find(this.box.value);
    const { found, rowAtAddress } = this;
    this.select(rowAtAddress >= 0 ? rowAtAddress : (found.find((row) => row >= this.origin) ?? found[0]), goesOn);
    this.typedPlace = this.router.place;
  }

  // Select the next match, or the previous one.
  next(isBackwards) {
    const { found, listing: { chosen } } = this;
    this.select(isBackwards ? (found.findLast((row) => row < chosen) ?? found.at(-1)) : (found.find((row) => row > chosen) ?? found[0]));
  }

  select(row, replacesEntry = false) {
    const { router } = this, query = this.box.value, change = row === undefined ? { ...router.place, query } : { query, row };
    const section = row === undefined ? undefined : "Listing";
    if (!replacesEntry) return router.jump(change, section, () => this.reveal(row));
    router.show(change);
    if (section) this.reveal(row);
    router.section = section ?? router.section;
    router.updateUrlSoon();
  }

  // Scroll to a match, also sideways if only its later columns have the text.
  reveal(row) {
    const { pane, rows } = this.listing, [address, text, computes] = rows[row].children;
    const has = (cell) => cell.textContent.toUpperCase().includes(this.wanted);
    this.router.revealRow();
    pane.scrollLeft = 0;
    const cell = computes.getBoundingClientRect(), view = pane.getBoundingClientRect();
    if (has(computes) && !has(text) && !has(address) && cell.right > view.right) pane.scrollLeft = cell.left - view.left;
  }

  show({ row, query }) {
    if (this.box.value !== query) this.box.value = query;
    if (query || this.query) this.find(query);
    const { length } = this.found, position = this.found.indexOf(row);
    const count = position >= 0 ? `${position + 1} of ${length}` : `${length || "no"} ${length === 1 ? "match" : "matches"}`;
    byId("matches").textContent = query.trim() ? count : "";
  }

  draw() {}
}

