const URL_INTERVAL_MS = 70;  // Browsers block a page that changes its URL more often.

// Holds the selection, or *place*, that all panes show: a row of the listing, a warp, and the step of that warp which
// executes the row, or null if none does. The URL mirrors it, except in a notebook's frame, which has no URL.
class Router {
  constructor(data, words) {
    this.data = data;
    this.place = { row: 0, warp: 0, step: null, query: "" };
    const listing = new Listing(data, this), graph = new Graph(data, this);
    this.timeline = byId("scrubber") ? new Timeline(data.trace, words, this) : null;
    const others = [new Source(data, listing, this), new Search(data, listing, this), new Details(data, listing, this.timeline, graph)];
    this.panes = [listing, graph, this.timeline, ...others].filter(Boolean);
    this.findingMarks = new Marks("current");
    this.hasUrl = location.protocol !== "about:";
  }

  // Complete a change of place. A new step decides the row. A new row or warp gets the nearest step that executes the
  // row.
  resolve(change) {
    const old = this.place, place = { row: old.row, warp: old.warp, step: null, query: old.query, ...change };
    if (!this.timeline) return place;
    const { warps } = this.timeline, rowOf = () => this.data.addresses.indexOf(warps[place.warp].steps[place.step].address);
    if (place.step === null) {
      const near = Math.min(old.step ?? 0, warps[place.warp].steps.length - 1);
      place.step = this.timeline.nearest(place.warp, this.data.addresses[place.row], near);
    } else if (rowOf() >= 0) place.row = rowOf();
    return place;
  }

  show(change) {
    this.place = this.resolve(change);
    for (const pane of this.panes) pane.show(this.place);
    const address = this.data.addresses[this.place.row];
    this.findingMarks.set(this.data.findings.flatMap((each, n) => (each.address === address ? [byId(`finding${n}`)] : [])));
  }

  get hash() {
    const { row, warp, step, query } = this.place, fields = new URLSearchParams({ at: hex(this.data.addresses[row]) });
    if (this.timeline) fields.set("warp", this.timeline.warps[warp].key);
    if (step !== null) fields.set("step", step + 1);
    if (query) fields.set("q", query);
    if (this.section) fields.set("in", this.section);
    return `#${fields}`;
  }

  // Parse a URL fragment into a change of place and a section to scroll to, ignoring whatever this page lacks. A bare
  // name is a section, or an instruction as in #a70.
  parse(hash) {
    const fields = new URLSearchParams(hash.slice(1)), [name] = fields.keys();
    const finding = fields.has("finding") && this.data.findings[fields.get("finding")];
    if (finding?.kind) return [this.atFinding(+fields.get("finding")), "Listing"];
    const row = this.data.addresses.indexOf(parseInt(fields.get("at") ?? /^a([0-9a-f]+)$/.exec(name)?.[1], 16));
    const warps = this.timeline?.warps ?? [], warp = warps.findIndex(({ key }) => key === fields.get("warp"));
    const step = fields.get("step") - 1, change = {};
    if (row >= 0) change.row = row;
    if (warp >= 0) change.warp = warp;
    if (warps[warp]?.steps[step]) change.step = step;
    const section = [fields.get("in"), name].find((id) => id && byId(id)?.matches("section, .finding"));
    return [{ ...change, ...(fields.has("q") ? { query: fields.get("q") } : {}) }, section ?? (row >= 0 ? "Listing" : undefined)];
  }

  // Return the place of a finding, with a step of the warp that met it if that was recorded.
  atFinding(finding) {
    const { address, warp: key } = this.data.findings[finding], row = this.data.addresses.indexOf(address);
    const warps = this.timeline?.warps ?? [], warp = warps.findIndex((each) => each.key === key);
    const step = warp < 0 ? null : this.timeline.nearest(warp, address, warps[warp].faults ? warps[warp].steps.length - 1 : 0);
    return { finding, ...(row < 0 ? {} : { row }), ...(step === null ? {} : { warp, step }) };
  }

  // Change the place without adding to the browser's history.
  move(change) {
    this.show(change);
    if (this.timer) this.isStale = true;
    else this.updateUrl();
  }

  // Write the place to the URL, at most once in URL_INTERVAL_MS.
  updateUrl() {
    this.isStale = false;
    if (this.hasUrl) history.replaceState(null, "", this.hash);
    this.timer = setTimeout(() => {
      this.timer = null;
      if (this.isStale) this.updateUrl();
    }, URL_INTERVAL_MS);
  }

  // Change the place as a new entry in the browser's history, and optionally scroll to a section.
  jump(change, section) {
    if (this.isStale) this.updateUrl();
    this.section = section ?? this.section;
    this.show(change);
    if (this.hasUrl && location.hash !== this.hash) history.pushState(null, "", this.hash);
    if (section) this.enter(section);
  }

  // Scroll to a section, and focus its pane.
  enter(section) {
    const panes = { Listing: byId("listing"), "Lanes-by-time": byId("scrubber"), "Control-flow": byId("graph").querySelector("[tabindex='0']") };
    byId(section).scrollIntoView();
    (panes[section] ?? byId(section)).focus({ preventScroll: true });
  }

  // Go to the place in the URL. If it has none, go to the fault if there was one, or else to the first finding.
  restore() {
    const [change, section] = this.parse(this.hasUrl ? location.hash : ""), { findings } = this.data;
    const faulted = this.timeline?.warps.findIndex(({ faults }) => faults) ?? -1;
    const atFault = faulted < 0 ? null : { warp: faulted, step: this.timeline.warps[faulted].steps.length - 1 };
    const start = atFault ?? (findings.length ? this.atFinding(0) : {});
    this.place = { row: 0, warp: 0, step: null, query: "" };
    this.section = section;
    this.isStale = false;
    this.show("row" in change || "step" in change ? change : { ...start, ...change });
    if (section) this.enter(section);
  }

  nextFinding() {
    const { findings, addresses } = this.data, address = addresses[this.place.row];
    const here = this.place.finding ?? findings.findIndex((each) => each.address === address);
    const later = Math.max(findings.findIndex((each) => each.address > address), 0);
    this.jump(this.atFinding(here >= 0 ? (here + 1) % findings.length : later));
    byId("listing").scrollIntoView({ block: "nearest" });
  }

  nextDivergence() {
    this.jump(this.timeline.nextDivergence(this.place));
    byId("Lanes-by-time").scrollIntoView({ block: "nearest" });
  }

  draw() {
    for (const pane of this.panes) pane.draw();
  }
}

unpack().then(([data, words]) => {
  const router = new Router(data, words), root = document.documentElement, system = matchMedia("(prefers-color-scheme: dark)");
  history.scrollRestoration = "manual";
  router.restore();
  onpopstate = () => router.restore();
  byId("theme").onclick = () => {
    root.style.colorScheme = (root.style.colorScheme || (system.matches ? "dark" : "light")) === "dark" ? "light" : "dark";
    router.draw();
  };
  system.onchange = () => router.draw();
  let width = byId("ranges").clientWidth;
  new ResizeObserver(() => {
    if (width === byId("ranges").clientWidth) return;
    width = byId("ranges").clientWidth;
    requestAnimationFrame(() => router.draw());
  }).observe(document.body);
  Object.assign(byId("next-finding"), { disabled: !data.findings.length, onclick: () => router.nextFinding() });
  const diverges = router.timeline?.nextDivergence(router.place);
  Object.assign(byId("next-divergence"), { disabled: !diverges, onclick: () => router.nextDivergence() });
  // Links are followed by script, because in a notebook's frame the browser would load the notebook instead.
  document.addEventListener("click", (event) => {
    const hash = event.target.closest("a")?.getAttribute("href");
    if (!hash || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const [change, section] = router.parse(hash), { row, warp, step } = router.place;
    router.jump(Object.keys(change).length ? change : { row, warp, step }, section);
    if (!event.target.isConnected && !section) byId("why").querySelector(".links a:last-child")?.focus();
  });
  router.draw();
  root.dataset.ready = "true";
});
