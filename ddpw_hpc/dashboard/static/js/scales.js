// A chart's axes. Each has `ticks`, their `label`, and `at`, a value's place from 0 to 100.

import { number } from "./format.js";

const lowest = (values) => values.reduce((a, b) => Math.min(a, b));
const highest = (values) => values.reduce((a, b) => Math.max(a, b));
const range = (first, last) => Array.from({ length: last - first + 1 }, (_, i) => first + i);

function decimalStep(least) {
  const unit = 10 ** Math.floor(Math.log10(least));
  return unit * [1, 2, 5, 10].find((factor) => factor * unit >= least);
}

export const binaryStep = (least) => 2 ** Math.ceil(Math.log2(least));

export const timeStep = (least) =>
  [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200].find(
    (s) => s >= least,
  ) ?? 86400 * Math.ceil(least / 86400);

export const wholeStep = (least) => Math.max(1, decimalStep(least));

function short(value) {
  const size = Math.abs(value);
  if (size >= 1e9 || (size < 1e-3 && value)) return Number(value.toPrecision(4)).toExponential();
  if (size >= 1e6) return `${number(value / 1e6)}M`;
  return size >= 1e4 ? `${number(value / 1e3)}k` : number(value, 6);
}

const finite = (value) => Math.min(Math.max(value, -Number.MAX_VALUE), Number.MAX_VALUE);

/** `tight` ends at the values themselves, and not at the next ticks. */
export function linear(values, { step = decimalStep, label = short, tight } = {}) {
  let [low, high] = [lowest(values), highest(values)];
  if (high - low <= Math.abs(high) * 1e-9) {
    const margin = Math.abs(high) / 10 || 1;
    [low, high] = [low && low - margin, high + margin].map(finite);
  }
  // Values are divided before they are subtracted, because their difference may be too large.
  const size = step(Math.max(high / 5 - low / 5, 1e-300));
  if (!tight) {
    [low, high] = [Math.floor(low / size) * size, Math.ceil(high / size) * size].map(finite);
  }
  const ticks = range(Math.ceil(low / size - 1e-9), Math.floor(high / size + 1e-9));
  const at = (value) => ((value / 2 - low / 2) / (high / 2 - low / 2)) * 100;
  return { ticks: ticks.map((i) => i * size).filter(Number.isFinite), label, at };
}

export function logarithmic(values) {
  const powers = linear(values.map(Math.log10), { step: wholeStep });
  return {
    ticks: powers.ticks.map((p) => 10 ** p).filter((tick) => tick > 0 && tick < Infinity),
    label: short,
    at: (v) => powers.at(Math.log10(v)),
  };
}

export function categories(values) {
  const names = [...new Set(values.map(String))];
  const places = new Map(names.map((name, i) => [name, (100 * (i + 0.5)) / names.length]));
  return {
    ticks: names.filter((_, i) => i % Math.ceil(names.length / 8) === 0),
    label: (name) => (name.length > 16 ? `${name.slice(0, 15)}…` : name),
    at: (value) => places.get(String(value)),
  };
}

/** Whatever suits the values: learning rates, say, span decades. */
export function fitting(values) {
  if (!values.every((value) => typeof value === "number")) return categories(values);
  if (lowest(values) > 0 && highest(values) / lowest(values) >= 99) {
    return { ...logarithmic(values), note: " (log scale)" };
  }
  return linear(values, values.every(Number.isInteger) ? { step: wholeStep } : {});
}
