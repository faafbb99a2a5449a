// The panel that replays an edit, and lists the calls that it would change.

import { call } from './api.js';
import { button, counted, element } from './dom.js';
import { object } from './json.js';
import { toast } from './messages.js';

const DAY_MS = 86_400_000;
const DECISIONS = {
  allow: ['good', 'Allow'],
  block: ['bad', 'Block'],
  escalate: ['warn', 'Escalate'],
};

/** Gives a page of the latest replay's changes. The server replays again for each. */
let fetchPage;
let lastAsked = 0;

const part = (name) => document.getElementById(`replay-${name}`);

function changeRow({ run_id, step_index, tool_name, before, after, rule, reason }) {
  const badge = (decision) =>
    element('span', `badge ${DECISIONS[decision][0]}`, DECISIONS[decision][1]);
  const href = `/ui/runs/${run_id}/steps/${step_index}`;
  const link = Object.assign(element('a', 'mono', tool_name), { href, target: '_blank' });
  link.dataset.row = '';
  const why = element('small', 'wrap', reason.replaceAll('`', ''));
  if (rule) why.prepend(element('code', 'rule', rule));
  const call = element('td', 'main', link, why);
  return element('tr', '', call, element('td', 'when', badge(before), ' → ', badge(after)));
}

function showVerdict(report) {
  const judged = counted(report.tool_calls_evaluated, 'call');
  const changed = report.tool_calls_evaluated - report.unchanged;
  const notes = [
    [report.newly_blocked, 'newly blocked'],
    [report.newly_allowed, 'newly allowed'],
    [report.escalation_changes, 'escalated differently'],
    [report.validation_now_failing, 'now failing the schema'],
    ...report.not_judged.map(({ count, message }) => [count, `not judged: ${message}`]),
  ];
  const told = notes.filter(([number]) => number).map((note) => note.join(' '));
  part('verdict').replaceChildren(
    element('h3', '', `${changed ? changed.toLocaleString('en') : 'None'} of ${judged} would change`),
    element('p', 'hint', [`In ${counted(report.runs, 'run')}`, ...told].join(' · ')),
  );
  part('filters').hidden = changed === 0;
}

/** Lists the changes that fit the filters: from the start, or on from `cursor`. */
export async function listChanges(cursor = null) {
  const asked = ++lastAsked;
  const { filter, decision } = part('filters').elements;
  const choice = { filter: filter.value.trim() || null, decision: decision.value || null, cursor };
  const { report, matching, next_cursor } = await fetchPage(choice);
  if (asked !== lastAsked) return;
  showVerdict(report);
  const rows = part('rows');
  if (!cursor) rows.replaceChildren();
  rows.append(...report.changes.map(changeRow));
  const more = () => listChanges(next_cursor).catch((error) => toast(error.message));
  part('pager').replaceChildren(
    element('span', '', `${rows.children.length} of ${counted(matching, 'change')} listed`),
    ...(next_cursor ? [button('Show more', 'small', more)] : []),
  );
  part('pager').hidden = part('filters').hidden;
}

export async function replay(form, fields) {
  const days = part('days').value;
  const since = JSON.stringify(days ? new Date(Date.now() - days * DAY_MS) : null);
  const earlier = fetchPage;
  fetchPage = async (choice) => {
    const chosen = Object.entries(choice).map(([name, value]) => [name, JSON.stringify(value)]);
    const body = object([...fields, ['since', since], ...chosen]);
    return (await call(`POST /agents/${form.dataset.agent}/replay`, body)).json();
  };
  await listChanges().catch((error) => {
    fetchPage = earlier;
    throw error;
  });
  part('hint').hidden = true;
  part('report').hidden = false;
  part('report').className = '';
  part('verdict').scrollIntoView({ block: 'nearest' });
}

/** A report says nothing about what has been typed since. */
export function outdateReport() {
  part('report')?.classList.add('outdated');
}
