//! Answering with a list as CSV, whose cells stay text in a spreadsheet.

use csv::{QuoteStyle, Terminator, WriterBuilder};

use super::listing::Format;
use crate::domain::json::Rope;

pub(in crate::http) const CSV: &str = "text/csv; charset=utf-8";

/// A row of headings, and then a row for each item.
pub(in crate::http) struct Csv<Cells, const N: usize> {
    /// `None` once they are written.
    headings: Option<[&'static str; N]>,
    cells: Cells,
}

impl<Cells, const N: usize> Csv<Cells, N> {
    pub fn new(headings: [&'static str; N], cells: Cells) -> Self {
        Self { headings: Some(headings), cells }
    }

    fn begin(&mut self, out: &mut Rope) {
        if let Some(headings) = self.headings.take() {
            out.push(&row(headings));
        }
    }
}

impl<T, Cells: Fn(&T) -> [String; N] + Send + 'static, const N: usize> Format<T> for Csv<Cells, N> {
    const CONTENT_TYPE: &'static str = CSV;

    fn item(&mut self, out: &mut Rope, item: T) {
        self.begin(out);
        out.push(&row((self.cells)(&item).each_ref().map(String::as_str)));
    }

    fn end(&mut self, out: &mut Rope) {
        self.begin(out);
    }
}

fn row<const N: usize>(cells: [&str; N]) -> Vec<u8> {
    let mut builder = WriterBuilder::new();
    builder.quote_style(QuoteStyle::NonNumeric).terminator(Terminator::CRLF).buffer_capacity(512);
    let mut writer = builder.from_writer(Vec::new());
    writer.write_record(cells.map(as_text)).expect("writing to memory does not fail");
    writer.into_inner().expect("writing to memory does not fail")
}

/// Puts an apostrophe wherever a formula could begin. That is also after a semicolon, a tab or a
/// line break, where a spreadsheet that expects another separator begins a new cell.
fn as_text(cell: &str) -> String {
    let (mut text, mut may_begin) = (String::with_capacity(cell.len()), true);
    for letter in cell.chars() {
        if may_begin && "=+-@＝＋－＠".contains(letter) {
            text.push('\'');
        }
        let is_skipped = letter.is_whitespace() || letter.is_control() || letter == '"';
        may_begin = ";\t\r\n".contains(letter) || (may_begin && is_skipped);
        text.push(letter);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_can_begin_a_formula() {
        let cells = ["=1+1", " @a", "\t-2", "a;+b", "\"=c", "ann@x-y.test", "1.50", "a,\n＝b"];
        let expected = "\"'=1+1\",\" '@a\",\"\t'-2\",\"a;'+b\",\"\"\"'=c\",\"ann@x-y.test\",1.50,\"a,\n'＝b\"\r\n";
        assert_eq!(String::from_utf8(row(cells)).unwrap(), expected);
    }
}
