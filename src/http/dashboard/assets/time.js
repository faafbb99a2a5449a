// Times in the reader's own zone and language.

const day = { month: 'short', day: 'numeric' };
const clock = { hour: 'numeric', minute: '2-digit' };
const FORMATS = Object.fromEntries(
  Object.entries({
    clock,
    day,
    'utc-day': { ...day, timeZone: 'UTC' },
    minute: { ...day, ...clock },
    full: { dateStyle: 'medium', timeStyle: 'medium' },
  }).map(([style, options]) => [style, new Intl.DateTimeFormat(undefined, options)]),
);

function ago(date) {
  const minutes = Math.trunc((Date.now() - date) / 60_000);
  const size = Math.abs(minutes);
  if (size === 0) return date - Date.now() > 5000 ? 'in under a minute' : 'just now';
  if (size >= 48 * 60) return FORMATS.day.format(date);
  const span = size < 60 ? `${size} min` : `${Math.trunc(size / 60)} h`;
  return minutes > 0 ? `${span} ago` : `in ${span}`;
}

export const format = (date, style) => (style === 'ago' ? ago(date) : FORMATS[style].format(date));

export function localize(root) {
  for (const time of root.querySelectorAll('time')) {
    const date = new Date(time.dateTime);
    const text = format(date, time.dataset.style);
    if (time.textContent !== text) time.textContent = text;
    time.title = time.dataset.style === 'full' ? time.dateTime : format(date, 'full');
  }
}
