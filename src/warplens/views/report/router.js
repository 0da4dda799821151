const URL_INTERVAL_MS = 70;  // Browsers block a page that changes its URL more often.

// Holds the selection, or *place*, that all panes show: a row of the listing, a warp's excerpt, and the step of that
// excerpt which executes the row, or null if none does. If the instruction is in a part of the listing that the page
// leaves out, `absent` is its address. The URL mirrors the place and the section that is in view, except in a notebook's
// frame, which has no URL.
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

  get address() {
    return this.place.absent ?? this.data.addresses[this.place.row];
  }

  // Return the change of place that selects the instruction at an address.
  atAddress(address) {
    const row = this.data.addresses.indexOf(address);
    return row < 0 ? { absent: address } : { row, absent: undefined };
  }

  // Complete a change of place. A new step decides the row. A new row or warp gets the nearest step that executes the
  // row, unless the change says that its step `isUnrecorded`.
  resolve(change) {
    const old = this.place, absent = "row" in change ? undefined : old.absent;
    const place = { row: old.row, absent, warp: old.warp, step: null, query: old.query, ...change };
    if (!this.timeline || place.isUnrecorded) return place;
    const { steps } = this.timeline.warps[place.warp];
    if (place.step !== null) return { ...place, ...this.atAddress(steps[place.step].address) };
    const near = Math.min(old.step ?? 0, steps.length - 1);
    return { ...place, step: this.timeline.nearest(place.warp, place.absent ?? this.data.addresses[place.row], near) };
  }

  show(change) {
    this.place = this.resolve(change);
    for (const pane of this.panes) pane.show(this.place);
    const isHere = ({ address, sides }) => [address, ...sides.map((side) => side.address)].includes(this.address);
    this.findingMarks.set(this.data.findings.flatMap((each, n) => (isHere(each) ? [byId(`finding${n}`)] : [])));
  }

  get hash() {
    const { step, query, isUnrecorded, finding, side } = this.place, warp = this.timeline?.warps[this.place.warp];
    const fields = new URLSearchParams(isUnrecorded ? { finding, side } : { at: hex(this.address) });
    if (warp && !isUnrecorded) fields.set("warp", warp.key);
    if (step !== null) fields.set("step", warp.first + step + 1);
    if (query) fields.set("q", query);
    fields.set("in", this.section ?? "top");
    return `#${fields}`;
  }

  // Parse a URL fragment into a change of place and a section to scroll to, ignoring whatever this page lacks. A bare
  // name is a section, or an instruction as in #a70.
  parse(hash) {
    const fields = new URLSearchParams(hash.slice(1)), [name] = fields.keys();
    const section = [fields.get("in"), name].find((id) => id && byId(id)?.matches("header, section, .finding"));
    const change = fields.has("q") ? { query: fields.get("q") } : {};
    if (fields.has("finding") && this.data.findings[fields.get("finding")]?.kind) {
      return [{ ...change, ...this.atFinding(+fields.get("finding"), +fields.get("side") || 0) }, section ?? "Listing"];
    }
    const address = parseInt(fields.get("at") ?? /^a([0-9a-f]+)$/.exec(name)?.[1], 16);
    Object.assign(change, address >= 0 && this.atAddress(address), this.timeline?.find(fields.get("warp"), fields.get("step") - 1));
    return [change, section ?? (address >= 0 ? "Listing" : undefined)];
  }

  // Return the place of one side of a finding: the very step, if a run has met the finding.
  atFinding(finding, side = 0) {
    const { address, sides } = this.data.findings[finding], chosen = sides[side];
    if (!chosen) return { finding, ...this.atAddress(address) };
    const found = chosen.step === null ? {} : this.timeline.find(chosen.warp, chosen.step);
    return { finding, side, ...this.atAddress(chosen.address), ...("step" in found ? found : { isUnrecorded: true }) };
  }

  // Change the place without adding to the browser's history.
  move(change) {
    this.show(change);
    this.updateUrlSoon();
  }

  // Write the place to the URL, at most once in URL_INTERVAL_MS.
  updateUrlSoon() {
    this.isStale = Boolean(this.timer);
    if (this.isStale) return;
    this.updateUrl();
    this.timer = setTimeout(() => {
      this.timer = null;
      if (this.isStale) this.updateUrlSoon();
    }, URL_INTERVAL_MS);
  }

  updateUrl() {
    this.isStale = false;
    if (this.hasUrl) history.replaceState({ scrollY, innerWidth }, "", this.hash);
  }

  // Change the place as a new entry in the browser's history, and optionally scroll to a section. Back then returns to
  // what is in view now.
  jump(change, section, scroll = () => this.enter(section)) {
    this.followReader();
    this.updateUrl();
    this.show(change);
    if (section) {
      this.section = section;
      scroll();
    }
    if (this.hasUrl && location.hash !== this.hash) history.pushState({ scrollY, innerWidth }, "", this.hash);
  }

  // Take the section that the reader has scrolled to as the current one. One that is still well in view stays so.
  followReader() {
    const top = byId("tools").getBoundingClientRect().bottom, line = top + (innerHeight - top) / 3;
    const box = this.section && byId(this.section).getBoundingClientRect();
    const shown = box ? Math.min(box.bottom, innerHeight) - Math.max(box.top, top) : 0;
    if (shown > 0 && shown >= Math.min(box.height, innerHeight - top) / 2) return;
    const sections = [...document.querySelectorAll("section")];
    this.section = scrollY ? sections.findLast((each) => each.getBoundingClientRect().top <= line)?.id : undefined;
  }

  // Scroll to a section, and focus its pane.
  enter(section) {
    const panes = { Listing: byId("listing"), "Lanes-by-time": byId("scrubber"), "Control-flow": byId("graph").querySelector("[tabindex='0']") };
    byId(section).scrollIntoView();
    (panes[section] ?? byId(section)).focus({ preventScroll: true });
  }

  // Go to the place in the URL. If it has none, go to the fault if there was one, or else to the first finding.
  restore() {
    const [change, section] = this.parse(this.hasUrl ? location.hash : ""), { findings } = this.data, saved = history.state;
    const faulted = this.timeline?.warps.findIndex(({ faults }) => faults) ?? -1;
    const atFault = faulted < 0 ? null : { warp: faulted, step: this.timeline.warps[faulted].steps.length - 1 };
    const start = atFault ?? (findings.length ? this.atFinding(0) : {});
    this.place = { row: 0, warp: 0, step: null, query: "" };
    this.section = section === "top" ? undefined : section;
    this.isStale = false;
    this.show("absent" in change || "step" in change ? change : { ...start, ...change });
    this.draw();
    if (this.section) this.enter(section);
    if (saved?.innerWidth === innerWidth) scrollTo(0, saved.scrollY);
    else if (section === "top") scrollTo(0, 0);
  }

  nextFinding() {
    const { findings } = this.data, here = this.place.finding ?? findings.findIndex((each) => each.address === this.address);
    const later = Math.max(findings.findIndex((each) => each.address > this.address), 0);
    this.jump(this.atFinding(here >= 0 ? (here + 1) % findings.length : later), "Listing", () => this.revealRow());
  }

  // Scroll the page as little as brings the listing's selected row into view.
  revealRow() {
    byId("listing").scrollIntoView({ block: "nearest" });
  }

  nextDivergence() {
    this.jump(this.timeline.nextDivergence(this.place), "Lanes-by-time", () => byId("Lanes-by-time").scrollIntoView());
  }

  draw() {
    for (const pane of this.panes) pane.draw();
  }
}

// Let the button switch the theme, and remember the choice where the browser allows that. A notebook's frame does not.
function setUpTheme(router) {
  const { style } = document.documentElement, system = matchMedia("(prefers-color-scheme: dark)");
  const stored = (use) => {
    try {
      return use(localStorage);
    } catch {
      return null;
    }
  };
  style.colorScheme = stored((storage) => storage.getItem("warplens-theme")) ?? "";
  byId("theme").onclick = () => {
    style.colorScheme = (style.colorScheme || (system.matches ? "dark" : "light")) === "dark" ? "light" : "dark";
    stored((storage) => storage.setItem("warplens-theme", style.colorScheme));
    router.draw();
  };
  system.onchange = () => router.draw();
}

unpack().then(([data, words]) => {
  const router = new Router(data, words), root = document.documentElement;
  const measureTools = () => root.style.setProperty("--tools", `${byId("tools").offsetHeight}px`);
  history.scrollRestoration = "manual";
  setUpTheme(router);
  measureTools();
  router.restore();
  onpopstate = () => router.restore();
  onscroll = () => {
    router.followReader();
    router.updateUrlSoon();
  };
  let width = byId("ranges").clientWidth;
  new ResizeObserver(() => {
    if (width === byId("ranges").clientWidth) return;
    width = byId("ranges").clientWidth;
    requestAnimationFrame(() => (measureTools(), router.draw()));
  }).observe(document.body);
  Object.assign(byId("next-finding"), { disabled: !data.findings.length, onclick: () => router.nextFinding() });
  const diverges = router.timeline?.nextDivergence(router.place);
  Object.assign(byId("next-divergence"), { disabled: !diverges, onclick: () => router.nextDivergence() });
  // Links are followed by script, because in a notebook's frame the browser would load the notebook instead.
  document.addEventListener("click", (event) => {
    const hash = event.target.closest("a")?.getAttribute("href");
    if (!hash || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const [change, section] = router.parse(hash);
    router.jump(Object.keys(change).length ? change : router.place, section);
    if (!event.target.isConnected && !section) byId("why").querySelector(".links a:last-child")?.focus({ preventScroll: true });
  });
  root.dataset.ready = "true";
});
