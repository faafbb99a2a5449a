//! Aligned columns, by the width that text takes on a screen.

use console::{Style, Term};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::cli::CommandResult;
use crate::domain::visible::escaped;

const GAP: usize = 2;
/// Of any column but the last, so that one long value does not push every row aside.
const WIDEST_PADDING: usize = 48;
const NARROWEST_LAST_COLUMN: usize = 24;

/// A heading that begins with `>` is that of a column of numbers, which are set to the right.
pub struct Table<const N: usize> {
    headings: [&'static str; N],
    has_header: bool,
    widths: [usize; N],
    rows: Vec<[String; N]>,
    is_whole: bool,
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [&'static str; N]) -> Self {
        let widths = headings.map(|heading| heading.trim_start_matches('>').len());
        Self { headings, has_header: true, widths, rows: Vec::new(), is_whole: false }
    }

    /// Keeps the last column from being cut at the edge of a terminal.
    pub fn whole(self, is_whole: bool) -> Self {
        Self { is_whole, ..self }
    }

    pub fn row(&mut self, cells: [String; N]) {
        let cells = cells.map(|cell| escaped(&cell).into_owned());
        self.leave_room(cells.each_ref().map(|cell| cell.width().min(WIDEST_PADDING)));
        self.rows.push(cells);
    }

    /// Such as for rows that come after the first have been printed.
    pub fn leave_room(&mut self, widths: [usize; N]) {
        self.widths = std::array::from_fn(|column| self.widths[column].max(widths[column]));
    }

    /// Prints the rows added since the last time.
    pub fn print(&mut self) -> CommandResult {
        let screen = Term::stdout().size_checked().filter(|_| !self.is_whole);
        let screen = screen.map(|(_, columns)| usize::from(columns));
        let mut out = String::new();
        if std::mem::take(&mut self.has_header) {
            let headings = self.headings.map(|heading| heading.trim_start_matches('>').into());
            out += &self.render(&headings, screen, |_| Style::new().bold());
        }
        for row in std::mem::take(&mut self.rows) {
            out += &self.render(&row, screen, colour);
        }
        super::write(out.as_bytes())
    }

    fn render(&self, row: &[String; N], screen: Option<usize>, style: fn(&str) -> Style) -> String {
        let (mut line, mut used) = (String::new(), 0);
        for (column, cell) in row.iter().enumerate() {
            let room = screen.filter(|_| column == N - 1).map(|screen| screen.saturating_sub(used));
            let cell = cut(cell, room.map_or(usize::MAX, |room| room.max(NARROWEST_LAST_COLUMN)));
            let padding = self.widths[column].saturating_sub(cell.width());
            let before = if self.headings[column].starts_with('>') { padding } else { 0 };
            let (styled, after) = (style(&cell).apply_to(&cell), padding - before + GAP);
            line += &format!("{:before$}{styled}{:after$}", "", "");
            used += cell.width() + padding + GAP;
        }
        format!("{}\n", line.trim_end_matches(' '))
    }
}

/// Names and their values, a pair to a line. An empty value is left out, and none is cut.
pub fn fields(pairs: impl IntoIterator<Item = (&'static str, String)>) -> CommandResult {
    let mut table = Table { has_header: false, ..Table::new(["", ""]).whole(true) };
    for (name, value) in pairs.into_iter().filter(|(_, value)| !value.is_empty()) {
        table.row([name.into(), value]);
    }
    table.print()
}

fn cut(text: &str, room: usize) -> String {
    if text.width() <= room {
        return text.into();
    }
    let mut used = 0;
    let fits = |letter: &char| {
        used += letter.width().unwrap_or(0);
        used < room
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// It takes effect only on a terminal that wants colour.
fn colour(cell: &str) -> Style {
    match cell.split(' ').next().unwrap_or_default() {
        "running" | "approved" | "allow" | "pass" => Style::new().green(),
        "pending" | "escalate" | "require_approval" | "blocked" => Style::new().yellow(),
        "halted" | "failed" | "killed" | "denied" | "block" | "deny" | "FAIL" => Style::new().red(),
        _ => Style::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_column_is_cut_to_the_screen_and_never_inside_a_character() {
        let mut table = Table::new(["NAME", ">N", "GOAL"]);
        table.row(["名前です".into(), "7".into(), "語".repeat(40)]);
        let line = table.render(&table.rows[0], Some(40), |_| Style::new());
        assert_eq!(line, format!("名前です  7  {}…\n", "語".repeat(13)));
    }
}
