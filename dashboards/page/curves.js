// The five charts: two over the users, and three over time.
import { lines, ticks } from "./charts.js";
import { byId, compact, fill, html, policyName } from "./text.js";

const PERCENTILES = [10, 25, 50, 75, 90];
const NO_ROUNDS = "No settled rounds";

/**
 * `now` is the time at which recent curves end, and null for those since the start. Only the
 * `chosen` policy's uncertainty is shaded, since several bands would hide each other.
 */
export function drawCharts(policies, now, chosen) {
  drawUsers(policies, chosen);
  const axis = now === null ? roundsAxis(policies) : timeAxis(policies, now);
  const charts = { accuracy: NO_ROUNDS, diversity: NO_ROUNDS, unserved: "Too few users have come often enough" };
  Object.entries(charts).forEach(([id, empty], column) => {
    const points = (p) => p.curve.map((point) => [point[0], point[column + 1]]);
    const series = policies.map((p) => ({ ...p, points: points(p) }));
    drawChart(id, series, axis, empty);
  });
}

export function legend(policies) {
  const entry = (p) => html("li", policyName(p), p.role === "retired" && " (no longer served)", p.note);
  return html("ul.legend", ...policies.map(entry));
}

function drawChart(id, series, axis, empty) {
  const box = byId(id);
  fill(box.nextElementSibling, legend(series));
  fill(box, lines(box, series, axis, empty));
}

/** The CDF on its side, so that here as elsewhere a higher curve is a better one. */
function drawUsers(policies, chosen) {
  const atRanks = (value) => PERCENTILES.map((rank) => [rank / 100, value(`p${rank}`)].flat());
  const estimated = policies.map((p) => {
    if (!p.estimate) return { ...p, points: [], note: " (too little to tell)" };
    const points = atRanks((rank) => p.estimate.percentiles[rank]);
    const band = p === chosen ? atRanks((rank) => p.estimate.intervals[rank]) : [];
    return { ...p, points, marks: points, band, note: p === chosen && policies.length > 1 && " (shaded)" };
  });
  const measured = policies.map((p) => ({
    ...p,
    points: p.cdf.flatMap(([accuracy, share], i) => [
      [i ? p.cdf[i - 1][1] : 0, accuracy],
      [share, accuracy],
    ]),
    marks: p.users ? atRanks((rank) => p.user_accuracy[rank]) : [],
  }));
  const axis = {
    from: 0,
    to: 1,
    ticks: PERCENTILES.map((rank) => rank / 100),
    format: (share) => `${Math.round(100 * share)}th`,
    title: "percentile of users, from the worst served to the best",
  };
  // Where clicks are rare, a few lucky visitors at 100% would flatten everyone else.
  const ceiling = (p90) => 3 * Math.max(...policies.flatMap((p) => [p.accuracy, p90(p) ?? 0]));
  const tooLittle = "Too little to tell: few users have come back";
  drawChart("estimated", estimated, { ...axis, ceiling: ceiling((p) => p.estimate?.percentiles.p90) }, tooLittle);
  drawChart("users", measured, { ...axis, ceiling: ceiling((p) => p.user_accuracy.p90) }, "No users seen");
}

const along = (policies) => policies.flatMap((p) => p.curve.map(([x]) => x));

function roundsAxis(policies) {
  const to = Math.max(1, ...along(policies));
  const marks = ticks(to, 4).filter((rounds) => Number.isInteger(rounds) && rounds <= to);
  return { from: 0, to, ticks: marks, format: (rounds) => (rounds ? compact(rounds) : "rounds") };
}

function timeAxis(policies, now) {
  const reach = Math.max(60, now - Math.min(...along(policies)));
  const minutes = ticks(reach / 60, 3).filter((m) => Number.isInteger(m) && 60 * m <= reach);
  return {
    from: now - reach,
    to: now,
    ticks: minutes.map((m) => now - 60 * m),
    format: (time) => (time < now ? `−${Math.round((now - time) / 60)} min` : "latest"),
  };
}
