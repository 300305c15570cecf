// Numbers, sizes and times, as the command writes them.

export const count = (n, noun, nouns = `${noun}s`) =>
  `${n.toLocaleString("en")} ${n === 1 ? noun : nouns}`;

export function number(value, digits = 5) {
  if (typeof value !== "number") return text(value);
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e15) return String(value);
  if (size < 1e-4 || size >= 1e9) return value.toExponential(digits - 1).replace(/\.?0*e/, "e");
  return String(Number(value.toPrecision(digits)));
}

export const text = (value) =>
  value === null || value === undefined
    ? ""
    : typeof value === "object"
      ? JSON.stringify(value)
      : String(value);

export function bytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.max(0, Math.min(4, Math.floor(Math.log2(size) / 10)));
  const scaled = size / 1024 ** power;
  return `${Number(scaled.toFixed(scaled < 100 ? 1 : 0))} ${units[power]}`;
}

export function seconds(span) {
  if (span === null || span === undefined) return "";
  if (span < 10) return `${Number(Math.max(span, 0).toFixed(1))} s`;
  const whole = Math.round(span);
  const parts = [
    [Math.floor(whole / 86400), "d"],
    [Math.floor(whole / 3600) % 24, "h"],
    [Math.floor(whole / 60) % 60, "min"],
    [whole % 60, "s"],
  ];
  const first = parts.findIndex(([amount]) => amount);
  const shown = parts.slice(first, first + 2).filter(([amount]) => amount);
  return shown.map((part) => part.join(" ")).join(" ");
}

export function dollars(amount) {
  if (amount === null) return "unknown";
  const digits = { minimumFractionDigits: 2, maximumFractionDigits: amount < 10 ? 3 : 2 };
  return `$${amount.toLocaleString("en", digits)}`;
}

const DATE = new Intl.DateTimeFormat("en", {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
});

export const date = (time) => (time ? DATE.format(time * 1000) : "");
