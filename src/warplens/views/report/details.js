// The pane that explains the selected instruction, with links to the same instruction in the other panes.
class Details {
  constructor(data, listing, timeline, graph) {
    Object.assign(this, { data, listing, timeline, graph });
  }

  show(place) {
    const subject = place.absent ?? this.data.addresses[place.row];
    if (subject !== this.subject) byId("why").scrollTop = 0;
    this.subject = subject;
    if (place.absent !== undefined) {
      const text = `This page has no instruction at \`0x${hex(subject)}\`. A long listing is cut; \`warplens explain --why\` explains any of it.`;
      return byId("why").replaceChildren(prose(text));
    }
    const { row } = place, { addresses, ranges, findings, stacks, why } = this.data, address = addresses[row];
    const title = prose(`\`${hex(address, 4)}  ${this.listing.rows[row].children[1].textContent}\``);
    const live = Object.keys(ranges).filter((name) => ranges[name].some(([a, b]) => a <= row && row <= b));
    const links = element("p", "", "links");
    findings.forEach(({ kind, address: at, related }, number) => {
      if (at === address || related.includes(address)) links.append(link(`Finding: ${kind}`, `#finding${number}`));
    });
    if (this.graph.blockOf(row)) links.append(link("In the graph", "#Control-flow"));
    const warp = this.timeline?.warps[place.warp];
    if (place.step !== null) links.append(link(`At step ${warp.first + place.step + 1} of ${warp.name.split(/, from| \(/)[0]}`, "#Lanes-by-time"));
    const again = this.timeline?.nextExecution(place);
    if (again !== undefined) links.append(link("Next time", `#warp=${warp.key}&step=${warp.first + again + 1}`));
    const sentences = [...why[row], `Live before it: \`${live.join(" ") || "nothing"}\``];
    byId("why").replaceChildren(title, ...stacks[row].map((text) => element("pre", text)), links, ...sentences.map(prose));
  }

  draw() {}
}

