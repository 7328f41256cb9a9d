const NONE = "–";
const UNITS_MS = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 };

function formatter(options) {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (Number.isFinite(value) ? format(value) : NONE);
}

export const figure = formatter({ maximumFractionDigits: 2 });
export const short = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = formatter({ style: "percent", maximumSignificantDigits: 3 });
export const share = formatter({ style: "percent" });
export const change = formatter({
  style: "percent",
  maximumFractionDigits: 1,
  signDisplay: "always",
});

/** As the commands print and read them. */
export function duration(ms) {
  if (!Number.isFinite(ms)) return NONE;
  for (const [large, small] of ["dh", "hm", "ms"]) {
    if (ms < UNITS_MS[large]) continue;
    const roundedMs = Math.round(ms / UNITS_MS[small]) * UNITS_MS[small];
    const rest = (roundedMs % UNITS_MS[large]) / UNITS_MS[small];
    return `${Math.floor(roundedMs / UNITS_MS[large])}${large}${rest ? rest + small : ""}`;
  }
  return ms < UNITS_MS.s ? `${Math.round(ms)}ms` : `${Number((ms / UNITS_MS.s).toFixed(1))}s`;
}

/** In UTC, as the commands print and read them. */
export const instant = (ms) => new Date(ms).toISOString().replace(/\.\d+Z$/, "Z");
