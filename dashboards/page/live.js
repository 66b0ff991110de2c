// Asks the monitor for its figures once a second, says what they amount to, and draws them.
import { drawCharts } from "./curves.js";
import { drawCatalogue, drawPolicies, drawRequests, drawShares, drawWorstSegments } from "./tables.js";
import { byId, count, duration, fill, html, percent, policyName } from "./text.js";

let latest = null;
let answeredAt = null;
let pickedPolicy = null; // whose worst segments the reader has asked for

function status(answered) {
  if (!answered) {
    const since = answeredAt === null ? "" : ` for ${duration((Date.now() - answeredAt) / 1000)}`;
    return ["stale", `Stale: the monitor has not answered${since}`];
  }
  if (latest.age === null) return ["waiting", "Waiting for the workers"];
  if (latest.is_stale) return ["stale", `Stale: a worker has been silent for ${duration(latest.age)}`];
  if (latest.idle === null) return ["idle", "Idle: waiting for requests"];
  return latest.is_idle ? ["idle", `Idle: no request for ${duration(latest.idle)}`] : ["live", "Live"];
}

function whoIsAhead(policies, winner) {
  const [first, second] = policies.filter((p) => p.rounds).sort((a, b) => b.accuracy - a.accuracy);
  if (!first) return ["No round has settled in this period. A round settles when its reward comes, or the wait for it ends."];
  const name = html("span", html("strong", first.label), first.role === "retired" && ", which is no longer served,");
  if (!second) return [name, ` has an accuracy of ${percent(first.accuracy)} over ${count(first.rounds, "round")}.`];
  if (first.label !== winner) return ["No policy is ahead of all the others by more than chance."];
  const lead = `${percent(first.accuracy)} against ${percent(second.accuracy)} for ${second.label}`;
  return [name, ` does best, with an accuracy of ${lead}. That is more than chance.`];
}

function whoIsBehind(policy, isAlone) {
  if (!policy) return [];
  const [worst] = policy.worst_segments;
  const under = isAlone ? "" : ` under ${policy.label}`;
  if (!worst) return ["No segment of users does clearly worse than the rest."];
  const gap = `${percent(worst.accuracy)}, against ${percent(worst.others)} for everyone else`;
  return ["Users with ", html("strong", worst.name), ` do worst${under}: ${gap}.`];
}

function drawPicker(policies, chosen) {
  const option = (p) => {
    const input = Object.assign(html("input"), { type: "radio", name: "policy", value: p.label });
    return html("label", input, policyName(p));
  };
  byId("picker").hidden = policies.length < 2;
  fill(byId("picker"), ...policies.map(option));
  for (const input of byId("picker").elements) input.checked = input.value === chosen?.label;
}

function draw() {
  if (!latest?.figures) return;
  const { name, facts, figures } = latest;
  const span = document.querySelector("#span :checked").value;
  const period = figures[span];
  const policies = figures.policies.map((p) => ({ ...p, ...period.policies[p.label] }));
  document.title = `${name} · evenhand`;
  fill(byId("name"), name);
  fill(byId("facts"), ...Object.entries(facts).map((fact) => html("span", fact.join(" "))));
  byId("held").hidden = span !== "recent" || !latest.is_idle || !policies.some((p) => p.rounds);

  // Segments are found since the start. Unasked, the page shows a serving policy that has some.
  const played = policies.filter((p) => figures.lifetime.policies[p.label].rounds);
  const serving = played.filter((p) => p.role === "serving");
  const winner = serving.filter((p) => p.label === figures.lifetime.comparison.best_accuracy);
  const foremost = [...winner, ...serving].find((p) => p.worst_segments.length) ?? winner[0] ?? played[0];
  const chosen = played.find((p) => p.label === pickedPolicy) ?? foremost;
  const behind = span === "lifetime" ? whoIsBehind(foremost, played.length === 1) : [];
  const ahead = whoIsAhead(policies, period.comparison.best_accuracy);
  fill(byId("summary"), html("p", ...ahead), html("p", ...behind));
  document.querySelector("main").classList.toggle("empty", !played.length);

  const { least_rounds, threshold } = period.comparison;
  const rule = `Here, they are unserved at an accuracy of ${percent(threshold)} or less.`;
  fill(byId("rule"), least_rounds && rule);

  drawPolicies(policies, figures.shadows, period.comparison);
  drawPicker(played, chosen);
  drawWorstSegments(chosen);
  drawCatalogue(policies);
  for (const id of ["arms", "segments", "members"]) drawShares(id, policies, period[id]);
  drawRequests(period.requests);
  drawCharts(policies, span === "recent" ? figures.time : null, chosen);
}

async function poll() {
  let answered = true;
  try {
    const response = await fetch("live.json", { signal: AbortSignal.timeout(5000) });
    if (!response.ok) throw new Error(response.statusText);
    latest = await response.json();
    answeredAt = Date.now();
  } catch {
    answered = false;
  }
  setTimeout(poll, 1000);
  const [state, words] = status(answered);
  document.body.className = state;
  fill(byId("status"), words);
  draw();
}

byId("picker").addEventListener("change", ({ target }) => (pickedPolicy = target.value));
for (const event of ["change", "resize"]) addEventListener(event, draw);
poll();
