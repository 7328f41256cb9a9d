// The parts of the page that are about the whole deployment.

import { COLOURS, Chart, NEUTRAL } from "./charts.js";
import { byId, element, fill, tile } from "./dom.js";
import { duration, figure, instant, percent, short } from "./format.js";

const KINDS = ["impressions", "conversions", "payouts"];
const VERDICTS = [
  "accepted",
  "joined",
  "late",
  "waiting",
  "unmatched",
  "duplicate",
  "stale",
  "invalid",
];
const OLD_MS = 15_000;
const EXCERPT_LENGTH = 160;

const flow = new Chart("flow", short, { height: 130 });
const lag = new Chart("lag", short, { height: 130 });

export function showStatus(text, tone, alerts) {
  Object.assign(byId("status"), { textContent: text, className: `pill ${tone}` });
  fill("alerts", alerts);
}

export function banner(tone, headline, detail) {
  return element(`p.alert.${tone}`, element("strong", headline), " ", detail);
}

export function showDeployment({ report, worker, now_ms: nowMs }, timeline, view) {
  const { pipeline } = report;
  const shards = Object.values(pipeline.reporting);
  const ageMs = Math.max(nowMs - Math.min(pipeline.stamp_ms, ...shards.map((s) => s.stamp_ms)), 0);
  const fresh = shards.filter((shard) => nowMs - shard.stamp_ms < OLD_MS).length;
  const old = ageMs > OLD_MS;
  const alerts = [
    worker.problem && banner("bad", "This worker is stuck.", worker.problem),
    old && banner("bad", "These figures are out of date.", "Are Kafka and the workers running?"),
    ...Object.entries(report.experiments).flatMap(([name, each]) => experimentAlerts(name, each)),
  ];
  showStatus(old ? "Out of date" : "Live", old ? "bad" : "good", alerts);

  const { conversions } = report;
  const clockMs = pipeline.clock_ms == null ? null : Math.max(nowMs - pipeline.clock_ms, 0);
  fill("health", [
    tile("Freshness", duration(ageMs), "since the oldest report", old ? "bad" : ""),
    tile("Lag", figure(pipeline.lag), "records not yet read"),
    tile("Stream clock", duration(clockMs), "behind the wall clock"),
    tile(
      "Shards",
      `${fresh} of ${pipeline.shards}`,
      "reporting",
      fresh < pipeline.shards ? "bad" : "",
    ),
    tile("Joined", percent(conversions.joined / conversions.read), "of conversions"),
    tile("Remembered", short(shards.reduce((sum, s) => sum + s.remembered, 0)), "impressions"),
  ]);
  fill(
    "verdicts",
    KINDS.map((kind) => verdictBar(kind, report[kind])),
  );
  const series = (name) => timeline.deployment[name] ?? [];
  flow.show(
    view.seconds,
    KINDS.map((label, place) => ({
      label,
      colour: COLOURS[place],
      values: view.perSecond(series(label)),
    })),
  );
  lag.show(view.seconds, [{ label: "records", colour: NEUTRAL, values: view.at(series("lag")) }]);
  fill("history", element("ul.entries", report.history.map(historyEntry).reverse()));
  fill(
    "worker",
    `Every worker shows the same. This one runs ${worker.partitions.join(", ") || "nothing now"}.`,
  );
}

export function showRejects(rejects) {
  if (rejects.error || !rejects.length)
    fill("rejects", element("p.muted", rejects.error ?? "None."));
  else fill("rejects", element("ul.entries", rejects.map(rejectEntry)));
}

function experimentAlerts(name, { frozen, fitted_ms: fittedMs, guard, delays, error }) {
  const alerts = [];
  if (error) {
    const detail = `${error}. The last snapshot is served: see the workers' logs.`;
    alerts.push(banner("bad", `${name} cannot be fitted.`, detail));
  }
  if (guard.holding) {
    const counts = `${figure(guard.observed)} came where ${figure(guard.expected)} were expected`;
    const hold = `The guard holds the policy and the window until ${instant(guard.until_ms)} at most.`;
    alerts.push(banner("bad", `${name}: conversions have stopped.`, `${counts}. ${hold}`));
  }
  if (frozen) {
    const serving = fittedMs == null ? "" : `It serves the policy of ${instant(fittedMs)}. `;
    alerts.push(banner("warning", `${name} is frozen.`, `${serving}Events are still counted.`));
  }
  if (delays.horizon_too_short) {
    const gain = `One twice as long would see about ${percent(delays.beyond_horizon)} more conversions.`;
    alerts.push(banner("warning", `${name}: the horizon looks too short.`, gain));
  }
  return alerts;
}

function verdictBar(kind, counts) {
  const given = VERDICTS.filter((verdict) => counts[verdict]);
  const slice = (verdict) => {
    const node = element(`span.${verdict}`);
    node.style.flexGrow = counts[verdict];
    return node;
  };
  const entry = (verdict) => {
    const money = counts.amount?.[verdict] ? ` (${figure(counts.amount[verdict])} paid)` : "";
    const organic =
      verdict === "unmatched" && counts.organic ? ` (${figure(counts.organic)} organic)` : "";
    const text = `${figure(counts[verdict])} ${verdict}${money}${organic}`;
    return element(`span.${verdict}`, element("span.dot"), text);
  };
  return element(
    "div.kind",
    element("p", element("span", kind), element("span.muted", `${figure(counts.read)} read`)),
    element("div.bar", given.map(slice)),
    element("p", given.map(entry)),
  );
}

function historyEntry({ stamp_ms: stampMs, author, experiment, what, note, refused }) {
  return element(
    "li",
    experiment && element("strong", `${experiment} `),
    refused && "refused: ",
    what,
    note && ` “${note}”`,
    element("small", `${instant(stampMs)} by ${author}`),
  );
}

function rejectEntry(reject) {
  const bytes = Uint8Array.from(atob(reject.value_base64 ?? ""), (letter) => letter.charCodeAt(0));
  const excerpt = reject.event ? JSON.stringify(reject.event) : new TextDecoder().decode(bytes);
  return element(
    "li",
    element("strong", `${reject.verdict} ${reject.kind} `),
    reject.reason,
    element("code", excerpt.slice(0, EXCERPT_LENGTH).replace(/[\p{C}\ufffd]/gu, "·")),
    element(
      "small",
      `${instant(reject.stamp_ms)}, ${reject.topic}/${reject.partition} at ${reject.offset}`,
    ),
  );
}
