//! The lines in which two texts differ.

use std::time::{Duration, Instant};

use maud::{Markup, html};
use similar::{ChangeTag, InlineChange, TextDiff};

use super::text::prose;

const CONTEXT_LINES: usize = 3;
/// Past this the diff is still right, but no longer the shortest.
const SEARCH_TIME: Duration = Duration::from_millis(100);
/// About what a line's markup weighs beside its text.
const LINE_BYTES: usize = 40;

/// Takes the bytes that it shows from `room`, and stops when there are none.
pub fn diff(before: &str, after: &str, room: &mut usize) -> Markup {
    let [before, after] = [before, after].map(|text| match text {
        "" => String::new(),
        text => format!("{}\n", text.strip_suffix('\n').unwrap_or(text)),
    });
    let deadline = Instant::now() + SEARCH_TIME;
    let lines = TextDiff::configure().deadline(deadline).diff_lines(&before, &after);
    let mut shown = Vec::new();
    for (number, group) in lines.grouped_ops(CONTEXT_LINES).iter().enumerate() {
        shown.extend((number > 0).then(|| html! { span.faint { "⋯" } }));
        let changes =
            group.iter().flat_map(|op| lines.iter_inline_changes_deadline(op, Some(deadline)));
        for change in changes {
            if *room == 0 {
                return html! { .diff { @for line in shown { (line) } span.faint { "…" } } };
            }
            shown.push(line(&change, room));
        }
    }
    html! { .diff { @for line in shown { (line) } } }
}

fn line(change: &InlineChange<'_, str>, room: &mut usize) -> Markup {
    let mut take = |piece: &str| {
        let shown = (*room > 0).then(|| prose(piece.trim_end_matches('\n'), *room))?;
        *room = room.saturating_sub(shown.0.len());
        Some(shown)
    };
    let pieces = html! {
        @for (is_changed, piece) in change.values() {
            @if let Some(piece) = take(piece) { @if *is_changed { b { (piece) } } @else { (piece) } }
        }
    };
    *room = room.saturating_sub(LINE_BYTES);
    match change.tag() {
        ChangeTag::Delete => html! { del { (pieces) } },
        ChangeTag::Insert => html! { ins { (pieces) } },
        ChangeTag::Equal => html! { span { (pieces) } },
    }
}
