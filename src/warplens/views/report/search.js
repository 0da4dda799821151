// The search box. A register's name finds the instructions that read or write it, even as part of a pair. Any other
// query is matched against the text and the address.
class Search {
  constructor(data, listing, router) {
    Object.assign(this, { data, listing, router, box: byId("search"), marks: new Marks("match"), found: [] });
    this.box.oninput = () => this.go(0, "move");
    this.box.onkeydown = (event) => {
      if (event.key === "Enter") this.go(event.shiftKey ? -1 : 1, "jump");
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
    this.found = wanted ? [...rows.keys()].filter(matches) : [];
    this.marks.set(this.found.map((row) => rows[row]));
  }

  // Select the next match (1), the previous one (-1), or the first from the selected row on (0). `how` is "move" or
  // "jump".
  go(direction, how) {
    const query = this.box.value, { chosen } = this.listing;
    this.find(query);
    const { found } = this, after = found.find((row) => row >= chosen + direction) ?? found[0];
    const row = direction < 0 ? (found.findLast((row) => row < chosen) ?? found.at(-1)) : after;
    this.router[how]({ query, ...(row === undefined ? {} : { row }) });
    if (row !== undefined) byId("listing").scrollIntoView({ block: "nearest" });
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

