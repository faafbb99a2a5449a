// Leaving a page, and coming back to one.

import { hasUnsavedWork } from './fields.js';
import { saveNews } from './messages.js';

let isLeaving = false;

/** Leaves with no question, since what was typed has been saved or given up. */
export function leave(go) {
  isLeaving = true;
  go();
}

/** Goes to another page, which then tells `news`. */
export function leaveFor(path, news, tone = 'good') {
  saveNews(news, tone);
  leave(() => location.assign(path));
}

export function hideSecrets() {
  for (const place of document.querySelectorAll('[data-shown]')) {
    place.textContent = '';
    place.parentElement.hidden = true;
  }
}

/** A list is known by its heading. Its filters name things of one session's project. */
const listKey = (heading) => `checkrein.list.${document.body.dataset.session}.${heading.textContent}`;

/** Points a link to a list at the list as it was left, with its filters and page. */
export function returnToList(link) {
  link.href = sessionStorage.getItem(listKey(link)) ?? link.href;
}

export function watchNavigation() {
  if (/^\/ui\/[^/]+$/.test(location.pathname) && document.querySelector('.toolbar, .pager')) {
    sessionStorage.setItem(listKey(document.querySelector('h1')), location.pathname + location.search);
  }
  addEventListener('beforeunload', (event) => {
    if (!isLeaving && hasUnsavedWork()) event.preventDefault();
  });
  addEventListener('pagehide', hideSecrets);
  // The browser kept the page as it was left, and it is out of date.
  addEventListener('pageshow', ({ persisted }) => persisted && leave(() => location.reload()));
}
