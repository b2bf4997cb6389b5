// The spans of time that the plots can cover, and their buckets.

import { now } from "../core/format.js";

export const RANGES = {
  hour: { step: 60, buckets: 60, per: "minute" },
  day: { step: 1800, buckets: 48, per: "half hour" },
  week: { step: 10800, buckets: 56, per: "3 hours" },
  month: { step: 86400, buckets: 30, per: "day" },
};

// The parameters of a request whose buckets line up with the local clock, and whose last one holds this moment.
export function spanOf({ step, buckets }) {
  const offset = -60 * new Date().getTimezoneOffset();
  const until = (Math.floor((now() + offset) / step) + 1) * step - offset;
  return { since: until - buckets * step, until, step_seconds: step };
}

const DAY = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });
const TIME = new Intl.DateTimeFormat([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

export function bucketName(at, step) {
  // The middle gives the right day even where a change of the clocks has moved the start off midnight.
  const day = DAY.format((at + step / 2) * 1000);
  return step >= 86400 ? day : `${day}, ${TIME.format(at * 1000)}–${TIME.format((at + step) * 1000)}`;
}

export const tickName = (at) => (TIME.format(at * 1000) === TIME.format(new Date(2000, 0)) ? DAY : TIME).format(at * 1000);
