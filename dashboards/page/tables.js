// The tables: policies, their worst segments, the catalogue, and shares by name.
import { legend } from "./curves.js";
import { byId, count, duration, fill, html, percent, policyName, range, whole } from "./text.js";

const ROLES = { retired: "No longer served", shadow: "Shadow: it serves no one" };

const small = (words) => words && html("small", words);
const figure = (words) => html("span.figure", words);
const unknown = (words) => html("span.unknown", words);

/** `columns` are [heading, explanation, row => contents]. A phone puts those words in the cells. */
function drawTable(id, first, columns, rows, ...moreRows) {
  const head = [first, ...columns].map(([title, about]) => html("th", title, small(about)));
  const body = rows.map((row) => {
    const cells = columns.map(([title, about, contents]) => {
      const cell = html("td", ...[contents(row)].flat());
      Object.assign(cell.dataset, { title, about: about ?? "" });
      return cell;
    });
    return html(row.role ? `tr.${row.role}` : "tr", html("th", ...first[2](row)), ...cells);
  });
  fill(byId(id).tHead, html("tr", ...head));
  fill(byId(id).tBodies[0], ...body, ...moreRows);
}

export function drawPolicies(policies, shadows, comparison) {
  const mark = (p, winner, word) => p.label === winner && html("mark", word);
  const accuracy = (p) =>
    p.rounds ? [figure(percent(p.accuracy)), mark(p, comparison.best_accuracy, "best")] : figure("–");
  const unserved = (p) => {
    const { judged_users, share, interval } = comparison.unserved[p.label];
    if (!p.users) return figure("–");
    if (!p.is_judged) return [unknown("Too little to tell"), small(`${whole(judged_users)} judged`)];
    const evidence = [small(range(interval)), small(`of ${whole(judged_users)} judged`)];
    return [figure(percent(share)), mark(p, comparison.fewest_unserved, "fewest"), ...evidence];
  };
  const user = (rank) => (p) => {
    if (!p.users) return figure("–");
    const measured = small(`measured: ${percent(p.user_accuracy[rank])}`);
    if (!p.estimate) return [unknown("Too little to tell"), measured];
    return [figure(percent(p.estimate.percentiles[rank])), small(range(p.estimate.intervals[rank])), measured];
  };
  const size = (p) => [small(count(p.rounds, "round")), small(p.users && count(p.users, "user"))];
  const columns = [
    ["Accuracy", "Reward per round. With clicks, it is the click rate.", accuracy],
    ["Unserved users", "The share who come often and get next to nothing.", unserved],
    ["Worst tenth, estimated", "One user in ten has this accuracy or less.", user("p10")],
    ["Typical user, estimated", "Half of the users have this accuracy or less.", user("p50")],
    ["Diversity", "100% if all arms are shown equally often.", (p) => figure(p.rounds ? percent(p.diversity) : "–")],
  ];
  const first = ["Policy", "A way of choosing what to show.", (p) => [...heading(p), ...size(p)]];
  drawTable("policies", first, columns, policies, ...shadows.map(shadowRow));
}

const heading = (p) => [policyName(p), ROLES[p.role] && html("small.role", ROLES[p.role])];

function shadowRow(shadow) {
  const { rounds, served, reward, gain, doubt } = shadow;
  const cell = html("td.wide");
  cell.colSpan = 5;
  if (reward) {
    const verdict = gain.low > 0 ? "It would do better." : gain.high < 0 ? "It would do worse." : "The difference may be chance.";
    cell.append(
      figure(percent(reward.value)),
      html("span.aside", `is an estimate of what it would have earned in the top slot (${range([reward.low, reward.high])}).`),
      small(`What was really shown earned ${percent(served)}. ${verdict}`),
    );
  } else {
    cell.append(unknown("Too little to tell"), small(doubt));
  }
  return html("tr.shadow", html("th", ...heading(shadow), small(`judged on ${count(rounds, "round")}`)), cell);
}

export function drawWorstSegments(policy) {
  const segments = policy?.worst_segments ?? [];
  byId("worst").hidden = !segments.length;
  byId("no-worst").hidden = Boolean(segments.length);
  const arms = (list, value, none) => {
    const item = (arm) => html("li", html("span.name", arm.arm), html("span", percent(arm[value])));
    return list.length ? html("ol.arms", ...list.map(item)) : small(none);
  };
  const notCounted = "not counted for a number";
  const size = (s) => [small(`${percent(s.share)} of rounds`), small(`at least ${count(s.users, "user")}`)];
  const columns = [
    ["Its accuracy", null, (s) => [figure(percent(s.accuracy)), small(range(s.interval))]],
    ["Everyone else’s", null, (s) => figure(percent(s.others))],
    ["Is shown most", "Share of its shows", (s) => arms(s.offered, "share", notCounted)],
    ["Takes most", "Accuracy when shown", (s) => arms(s.taken, "accuracy", s.offered.length ? "nothing so far" : notCounted)],
  ];
  drawTable("worst", ["Segment", null, (s) => [html("span.segment", s.name), ...size(s)]], columns, segments);
}

export function drawCatalogue(policies) {
  const live = policies[0]?.catalogue.live_arms ?? 0;
  const top = Math.max(1, Math.floor(live / 100));
  const known = (contents) => (p) => (p.rounds ? contents(p.catalogue, p) : figure("–"));
  const newest = (c) => figure(c.newest_coverage === null ? "–" : percent(c.newest_coverage));
  const firstShow = (c) =>
    c.first_show_seconds === null ? unknown("Most are never shown") : figure(duration(c.first_show_seconds));
  const columns = [
    ["Coverage", "Live arms that have been shown.", known((c, p) => [figure(percent(p.coverage)), small(count(c.shown_arms, "arm"))])],
    [top > 1 ? `Top ${whole(top)} arms` : "Top arm", "Share of all shows.", known((c) => figure(percent(c.top_share)))],
    ["New arms shown", "Of the newest tenth.", known(newest)],
    ["First shown after", "The age by which half are.", known(firstShow)],
    ["Rows shortened", "By rules, since the start.", (p) => [figure(whole(p.shortened_rows)), small(p.empty_rows && `${whole(p.empty_rows)} left empty`)]],
  ];
  if (policies.every((p) => p.catalogue.newest_coverage === null)) columns.splice(2, 2); // no arm has a date
  fill(byId("live-arms"), `${count(live, "arm")} can be shown now.`);
  drawTable("catalogue", ["Policy", null, heading], columns, policies);
}

/** A row for each name and a column for each policy. `rows` are [name, {label: share}]. */
export function drawShares(id, policies, rows) {
  const shown = policies.filter((p) => rows.some(([, shares]) => Object.hasOwn(shares, p.label)));
  // The rest of a large catalogue would dwarf every arm's bar.
  const named = rows.filter(([name]) => name !== null);
  const most = Math.max(...named.flatMap(([, shares]) => Object.values(shares)));
  const cell = (p, name, shares) => {
    if (!Object.hasOwn(shares, p.label)) return html("td", "–");
    const share = shares[p.label];
    const node = html("td", share === null ? "<0.1%" : percent(share));
    node.style.setProperty("--colour", p.colour);
    node.style.setProperty("--share", name === null || !most ? 0 : share / most);
    return node;
  };
  const row = ([name, shares]) => {
    const title = html(name === null ? "th.rest" : "th", name ?? "All other arms");
    title.title = title.textContent;
    return html("tr", title, ...shown.map((p) => cell(p, name, shares)));
  };
  const head = shown.map((p) => Object.assign(html("th", policyName(p)), { title: p.label }));
  byId(id).parentElement.hidden = !rows.length;
  fill(byId(id), html("thead", html("tr", html("td"), ...head)), html("tbody", ...rows.map(row)));
  fill(byId(id).nextElementSibling, legend(shown));
}

export function drawRequests({ decisions, fallbacks, median_ms, p99_ms }) {
  const within = (ms) => (!decisions ? "–" : ms === null ? "over 1 min" : ms < 1000 ? `≤ ${ms} ms` : `≤ ${ms / 1000} s`);
  const tiles = [
    ["Decisions", whole(decisions), "Requests that a policy has answered."],
    ["Typical wait", within(median_ms), "Half of the decisions were this quick."],
    ["Longest waits", within(p99_ms), "99 in 100 were this quick."],
    ["Fallbacks", whole(fallbacks), "Requests that got no decision in time."],
  ];
  fill(byId("requests"), ...tiles.map(([title, value, about]) => html("div", html("dt", title), html("dd", figure(value), small(about)))));
}
