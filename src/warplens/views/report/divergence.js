// Name the lanes of a mask, as in "lanes 0-15, 20".
function laneList(mask) {
  const runs = [...[...(mask >>> 0).toString(2)].reverse().join("").matchAll(/1+/g)];
  const texts = runs.map(({ index, 0: run }) => (run.length > 1 ? `${index}-${index + run.length - 1}` : index));
  return `${runs.length > 1 || runs[0][0].length > 1 ? "lanes" : "lane"} ${texts.join(", ")}`;
}

// Say which lanes went where at a step of a warp's excerpt, and where they meet again. Return the pieces of the
// sentences, which are none unless the step is a divergent branch.
function describeDivergence(warp, now) {
  const { steps } = warp, { active, taken } = steps[now], stayed = active & ~taken;
  if (!taken || !stayed) return [];
  const after = (test) => steps.findIndex((step, number) => number > now && test(step));
  const stepLink = (number) => link(`0x${hex(steps[number].address)}`, `#warp=${warp.key}&step=${warp.first + number + 1}`);
  const goal = (lanes) => {
    const next = after((step) => step.active & lanes);
    return next < 0 ? [] : [" to ", stepLink(next)];
  };
  const list = laneList(taken), sides = [`L${list.slice(1)} took the branch`, ...goal(taken), `, and ${laneList(stayed)} went on`, ...goal(stayed)];
  const meeting = after((step) => step.active & taken && step.active & stayed && !(active & step.alive & ~step.active));
  if (meeting >= 0) return [...sides, ". They meet again at ", stepLink(meeting), `, in step ${warp.first + meeting + 1}.`];
  const hasExited = (lanes) => after((step) => !(step.alive & lanes)) >= 0;
  const isKnown = !warp.isCut && !warp.faults || hasExited(taken) || hasExited(stayed);
  return [...sides, isKnown ? ". They exit without all meeting again." : ". They don't meet again in the recorded steps."];
}

