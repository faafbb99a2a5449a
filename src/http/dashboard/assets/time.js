// Times in the reader's own zone and language.

const day = { month: 'short', day: 'numeric' };
const clock = { hour: 'numeric', minute: '2-digit' };
const STYLES = {
  clock,
  day,
  'utc-day': { ...day, timeZone: 'UTC' },
  'named-utc-day': { ...day, timeZone: 'UTC', timeZoneName: 'short' },
  minute: { ...day, ...clock },
  full: { dateStyle: 'medium', timeStyle: 'medium' },
};
const formats = new Map();

/** A date has its year unless that is this one. */
function written(date, style) {
  const hasYear = 'day' in STYLES[style] && date.getFullYear() !== new Date().getFullYear();
  const key = `${style} ${hasYear}`;
  if (!formats.has(key)) {
    const options = { ...STYLES[style], year: hasYear ? 'numeric' : undefined };
    formats.set(key, new Intl.DateTimeFormat(undefined, options));
  }
  return formats.get(key).format(date);
}

function ago(date) {
  const minutes = Math.trunc((Date.now() - date) / 60_000);
  const size = Math.abs(minutes);
  if (size === 0) return date - Date.now() > 5000 ? 'in under a minute' : 'just now';
  if (size >= 48 * 60) return written(date, 'day');
  const span = size < 60 ? `${size} min` : `${Math.trunc(size / 60)} h`;
  return minutes > 0 ? `${span} ago` : `in ${span}`;
}

export const format = (date, style) => (style === 'ago' ? ago(date) : written(date, style));

export function localize(root) {
  for (const time of root.querySelectorAll('time')) {
    const date = new Date(time.dateTime);
    const text = format(date, time.dataset.style);
    if (time.textContent !== text) time.textContent = text;
    time.title = time.dataset.style === 'full' ? time.dateTime : format(date, 'full');
  }
}
