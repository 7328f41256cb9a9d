// The parts of the page that are about the chosen experiment.

import { COLOURS, Chart } from "./charts.js";
import { showDelays } from "./delays.js";
import { dotted, element, fill, showSection, table, tile } from "./dom.js";
import { change, duration, figure, instant, percent, share, short } from "./format.js";
import { wilson } from "./series.js";

const MOST_ARM_ROWS = 100;

const traffic = new Chart("traffic", share, { top: 1 });
const rates = new Chart("rates", percent);
const worth = new Chart("worth", short);

export function showExperiment(name, experiment, timeline, view, nowMs) {
  const followed = Object.entries(timeline.arms);
  const colours = new Map(followed.map(([arm], place) => [arm, COLOURS[place]]));
  const lines = (measure) =>
    followed.map(([label, books]) => ({ label, colour: colours.get(label), ...measure(books) }));
  const all = timeline.experiment.impressions;
  const arms = Object.entries(experiment.arms);

  fill("facts", facts(experiment, nowMs), progress(experiment));
  traffic.show(
    view.seconds,
    lines((books) => ({ values: view.ratio(books.impressions, all) })),
  );
  rates.show(
    view.seconds,
    lines((books) => view.recentRate(books.settled, books.closed)),
  );
  if (
    showSection(
      "worth",
      arms.some(([, books]) => books.reward !== books.converted),
    )
  ) {
    worth.show(
      view.seconds,
      lines((books) => ({ values: view.ratio(books.reward, books.converted) })),
    );
  }
  showDelays(name, experiment, colours);
  fill("arms", armTable(arms, timeline.arms, experiment.advice, colours));
  if (showSection("buckets", experiment.buckets)) fill("buckets", bucketTable(experiment.buckets));
  if (showSection("frequencies", experiment.frequencies)) {
    fill("frequencies", frequencyTable(experiment.frequencies));
  }
}

function facts(experiment, nowMs) {
  const { advice, guard, without } = experiment;
  const fitted =
    experiment.fitted_ms && `fitted ${duration(Math.max(nowMs - experiment.fitted_ms, 0))} ago`;
  const learning =
    (experiment.error && "Failing") ||
    (experiment.frozen && "Frozen") ||
    (guard.holding && "Held") ||
    (experiment.rebuilding && "Catching up");
  const last = without.at(-1);
  return [
    tile("Policy", experiment.policy, `version ${experiment.version}`),
    tile(
      "State",
      learning || "Learning",
      fitted || "only measuring",
      learning ? "warning" : "good",
    ),
    tile(
      experiment.window_auto ? "Window (auto)" : "Window",
      duration(experiment.window_ms),
      `horizon ${duration(experiment.horizon_ms)}`,
    ),
    tile(
      "Advised window",
      duration(advice?.window_ms),
      advice ? `for ${share(advice.capture)} on every arm` : "not yet",
    ),
    guard.holding
      ? tile("Outage guard", "Holding", `since ${instant(guard.since_ms)}`, "bad")
      : tile(
          "Outage guard",
          guard.enabled ? "Watching" : "Off",
          guard.enabled && "the flow of conversions",
        ),
    last &&
      tile(
        "Left out",
        `${without.length} range${without.length > 1 ? "s" : ""}`,
        `the last to ${instant(last[1]).replace("T", " ")}`,
      ),
  ];
}

function progress({ phase, best_arm: bestArm, epoch, best_slate: bestSlate, budget, problem }) {
  return [
    phase && tile("Phase", phase, bestArm && `best arm: ${bestArm}`),
    bestSlate &&
      tile(
        "Epoch",
        figure(epoch),
        problem ?? `best slate: ${bestSlate.join(", ")}`,
        problem && "bad",
      ),
    budget &&
      tile(
        "Budget left",
        budget.limit == null ? "No limit" : `${figure(budget.left)} of ${figure(budget.limit)}`,
        `${figure(budget.paid)} paid, ${figure(budget.reserved)} reserved`,
        budget.limit != null && budget.left <= 0 ? "bad" : "",
      ),
  ];
}

function armTable(arms, followed, advice, colours) {
  const busiest = arms.toSorted(([, a], [, b]) => b.impressions - a.impressions);
  const rows = busiest.slice(0, MOST_ARM_ROWS).map(([arm, books]) => {
    const ended = Object.hasOwn(followed, arm) && followed[arm];
    const estimate = ended && wilson(ended.settled.at(-1), ended.closed.at(-1));
    return [
      dotted(arm, colours.get(arm)),
      ...[books.impressions, books.open, books.converted].map(figure),
      estimate ? interval(percent, estimate.rate, estimate) : "–",
      ...[books.reward, books.late, books.abandoned, books.cost].map(figure),
      duration(advice?.arms[arm]?.quantile_ms),
    ];
  });
  const delay = advice ? `${share(advice.capture)} come within` : "delay";
  const counts = ["impressions", "open", "converted", "rate of ended windows"];
  const more = arms.length - rows.length;
  return [
    table(["arm", ...counts, "reward", "late", "abandoned", "cost", delay], rows),
    more > 0 && element("p.muted", `and ${figure(more)} more: see lagwise status --json`),
  ];
}

function bucketTable(buckets) {
  const rows = Object.entries(buckets).map(([bucket, { impressions, rate, lift }]) => [
    bucket,
    figure(impressions),
    short(rate),
    lift ? interval(change, lift.value, lift) : "–",
  ]);
  return table(["bucket", "impressions", "mean reward", "lift"], rows);
}

function frequencyTable(frequencies) {
  const rows = Object.entries(frequencies).map(([messages, { journeys, skips, abandoned }]) => [
    messages,
    ...[journeys, skips, abandoned].map(figure),
    percent(abandoned / journeys),
  ]);
  return table(["messages", "journeys", "skips", "abandoned", "of journeys"], rows);
}

function interval(format, value, { low, high }) {
  return element("span", format(value), " ", element("small", `${format(low)} to ${format(high)}`));
}
