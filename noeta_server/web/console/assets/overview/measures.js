// What each plot takes from an Activity, and how it is worded. docs/overview.md defines the numbers.

import { dollars, duration, number } from "../core/format.js";

const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 }).format;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const money = (usd) => (usd > 0 && usd < 0.0001 ? "under $0.0001" : dollars(usd));

function outcomes(title, end, none) {
  const parts = (activity) => [activity[`tasks_${end}`] ?? 0, activity[`turns_${end}`] ?? 0];
  const value = (activity) => parts(activity)[0] + parts(activity)[1];
  return {
    title,
    unit: (per) => `Tasks and turns ${end} per ${per}`,
    value,
    text: (activity) => number(value(activity)),
    detail: (activity) => `${counted(parts(activity)[0], "task")}, ${counted(parts(activity)[1], "turn")}`,
    tick: short,
    whole: true,
    none,
  };
}

const meanWait = ({ claims, wait_seconds = 0 }) => (claims ? wait_seconds / claims : null);

// `value` gives the height in the plot, or null for a gap. `text` words that value, and `detail` adds to it.
export const MEASURES = [
  outcomes("Throughput", "done", "Nothing was finished"),
  outcomes("Failures", "failed", "Nothing failed"),
  {
    title: "Tokens",
    unit: (per) => `Input and output tokens per ${per}`,
    value: ({ tokens = 0 }) => tokens,
    text: ({ tokens }) => number(tokens),
    tick: short,
    whole: true,
    none: "No tokens were used",
  },
  {
    title: "Cost",
    unit: (per) => `US dollars per ${per}`,
    value: ({ priced_usd = 0 }) => priced_usd,
    text: ({ priced_usd = 0, unpriced_tokens }) => {
      if (!unpriced_tokens) return money(priced_usd);
      return priced_usd ? `${money(priced_usd)} + unpriced` : "no price";
    },
    detail: ({ unpriced_tokens }) => unpriced_tokens > 0 && `${counted(unpriced_tokens, "token")} without a price`,
    tick: (usd) => (usd >= 0.1 && usd < 100 && usd % 1 ? `$${usd.toFixed(2)}` : `$${short(usd)}`),
    none: "No priced tokens were used",
  },
  {
    title: "Queue wait",
    unit: () => "Mean time from ready to claimed",
    value: meanWait,
    text: (activity) => (activity.claims ? duration(meanWait(activity)) : "–"),
    detail: ({ claims, max_wait_seconds = 0 }) => claims > 0 && `${counted(claims, "claim")}, longest ${duration(max_wait_seconds)}`,
    tick: (seconds) => (seconds > 0 && seconds < 1 ? `${short(seconds * 1000)} ms` : `${short(seconds)} s`),
    // Means do not add up, so they are not stacked.
    lines: true,
    none: "No task was claimed",
  },
];
