//! Parsing with the `cel` crate, and finding each part of its tree in the text.
//!
//! The crate's Pratt parser is quick and light on the stack, but its tree has no positions and
//! its numbers are rounded. The tree's leaves come in the order of the tokens, so the compiler
//! takes each from a [`Source`] as it meets it.

use std::fmt;

use cel::IdedExpr;
use cel::parser::PrattParser;
use cel::parser::pratt_parser::{Lexer, Token, TokenKind};

use crate::domain::json::shorten;

const MAX_BYTES: usize = 8 << 10;
/// The parser recurses, or deepens its tree, at most once for each operator, dot or bracket.
const MAX_OPERATORS: usize = 500;
const MAX_BRACKETS: u16 = 32;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct InvalidExpression {
    pub message: String,
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    has_lines: bool,
}

impl InvalidExpression {
    fn new(message: impl Into<String>, text: &str, offset: usize) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        Self {
            message: message.into(),
            line: before.split('\n').count(),
            column: before.chars().rev().take_while(|&letter| letter != '\n').count() + 1,
            has_lines: text.trim_end().contains('\n'),
        }
    }
}

impl fmt::Display for InvalidExpression {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { message, line, column, has_lines } = self;
        if *has_lines {
            write!(out, "{message} on line {line} at column {column}")
        } else {
            write!(out, "{message} at column {column}")
        }
    }
}

/// Bytes of the text.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    start: u16,
    end: u16,
}

impl Span {
    pub fn of(self, text: &str) -> &str {
        &text[self.start.into()..self.end.into()]
    }

    /// On one line, and short enough for a message.
    pub fn quote(self, text: &str) -> String {
        let lines: Vec<_> = self.of(text).lines().map(str::trim).collect();
        shorten(&lines.join(" "), 120).into_owned()
    }
}

pub(super) struct Source<'a> {
    pub text: &'a str,
    tokens: Vec<Token>,
    /// For each token, the bracket that pairs with it, or else itself.
    partners: Vec<usize>,
    /// The first token taken for the term being compiled.
    first: usize,
    /// The token after the last one taken.
    next: usize,
}

impl<'a> Source<'a> {
    pub fn parse(text: &'a str) -> Result<(Self, IdedExpr), InvalidExpression> {
        let source = Self::tokenize(text)?;
        // The parser would refuse integers past 64 bits. The compiler reads them from the text.
        let mut parsed = text.to_owned();
        for &Token { kind, start, end } in &source.tokens {
            if matches!(kind, TokenKind::TokInt | TokenKind::TokUint) {
                parsed.replace_range(start..end, &format!("{:<1$}", 1, end - start));
            }
        }
        let parser = PrattParser::new()
            .max_recursion_depth(MAX_BRACKETS + 1)
            .enable_optional_syntax(true)
            .enable_ident_escape_syntax(true)
            .enable_variadic_operator_asts(true);
        match parser.parse(&parsed) {
            Ok(tree) => Ok((source, tree)),
            Err(refusal) => {
                let first = refusal.errors.iter().find(|error| error.pos.0 > 0);
                let (said, at) =
                    first.map_or(("bad syntax", (1, 1)), |error| (&error.msg, error.pos));
                Err(source.syntax_error(said, at))
            }
        }
    }

    fn tokenize(text: &'a str) -> Result<Self, InvalidExpression> {
        use TokenKind::*;

        let refuse = |message: String, at| Err(InvalidExpression::new(message, text, at));
        if text.len() > MAX_BYTES {
            return refuse(format!("the expression passes {MAX_BYTES} bytes"), MAX_BYTES);
        }
        let (mut tokens, mut partners, mut open) = (Vec::new(), Vec::new(), Vec::new());
        let (mut lexer, mut operators) = (Lexer::new(text), 0);
        loop {
            let token = lexer.lex();
            let mut partner = tokens.len();
            match token.kind {
                TokEnd => return Ok(Self { text, tokens, partners, first: usize::MAX, next: 0 }),
                TokWhitespace | TokComment => continue,
                TokError => {
                    let said = lexer.get_error().map_or("bad syntax", |error| &error.message);
                    return refuse(said.to_owned(), token.start);
                }
                TokRightParen | TokRightBracket | TokRightBrace => {
                    if let Some(opener) = open.pop() {
                        partner = opener;
                        partners[opener] = tokens.len();
                    }
                }
                TokLeftParen | TokLeftBracket | TokLeftBrace => {
                    open.push(partner);
                    operators += 1;
                }
                TokComma | TokColon => {}
                kind => operators += usize::from(!is_leaf(kind)),
            }
            if open.len() > usize::from(MAX_BRACKETS) {
                return refuse(format!("brackets nest more than {MAX_BRACKETS} deep"), token.start);
            }
            if operators > MAX_OPERATORS {
                let message = format!("the expression passes {MAX_OPERATORS} operators");
                return refuse(message, token.start);
            }
            tokens.push(token);
            partners.push(partner);
        }
    }

    /// The parser counts columns in bytes, and words its errors for those who know its grammar.
    fn syntax_error(&self, said: &str, (line, column): (isize, isize)) -> InvalidExpression {
        let lines = self.text.split_inclusive('\n').take(line.unsigned_abs().saturating_sub(1));
        let at = lines.map(str::len).sum::<usize>() + column.unsigned_abs().saturating_sub(1);
        let token = self.tokens.iter().find(|token| token.start >= at);
        let is_vague = said.starts_with("Syntax error") || said == "unexpected token";
        let message = match token.map(|token| &self.text[token.start..token.end]) {
            None if is_vague => "the expression ends too soon".to_owned(),
            Some("=") => "unexpected `=` (did you mean `==`?)".to_owned(),
            Some("and") => "unexpected `and` (did you mean `&&`?)".to_owned(),
            Some("or") => "unexpected `or` (did you mean `||`?)".to_owned(),
            Some(word) if is_vague => format!("unexpected `{}`", shorten(word, 40)),
            _ => shorten(said, 200).into_owned(),
        };
        InvalidExpression::new(message, self.text, at.min(self.text.trim_end().len()))
    }

    pub fn refuse(&self, span: Span, message: impl Into<String>) -> InvalidExpression {
        InvalidExpression::new(message, self.text, span.start.into())
    }

    /// Takes the next name, literal, `[` or `{`.
    pub fn take(&mut self) -> Span {
        let ahead = self.tokens.iter().skip(self.next).position(|token| is_leaf(token.kind));
        let at = ahead.map_or(self.tokens.len() - 1, |ahead| self.next + ahead);
        (self.first, self.next) = (self.first.min(at), at + 1);
        self.span(at, at)
    }

    /// Takes the next leaf, which must be this name.
    pub fn take_name(&mut self, name: &str) -> Result<Span, InvalidExpression> {
        let span = self.take();
        match span.of(self.text) {
            word if word.trim_matches('`') == name.trim_start_matches('.') => Ok(span),
            word => Err(self.refuse(span, format!("unexpected `{}`", shorten(word, 40)))),
        }
    }

    /// Takes the `(` after a function's name.
    pub fn take_parenthesis(&mut self) {
        self.next = (self.next + 1).min(self.tokens.len());
    }

    /// Takes the `!` or `-` before what has been taken for this term.
    pub fn take_prefix(&mut self) {
        let is_prefix =
            |token: &Token| matches!(token.kind, TokenKind::TokExclamation | TokenKind::TokMinus);
        let before = self.tokens.get(..self.first).unwrap_or_default();
        self.first = before.iter().rposition(is_prefix).unwrap_or(self.first);
    }

    /// Starts a term. What it gives is for [`Source::leave`].
    pub fn enter(&mut self) -> usize {
        std::mem::replace(&mut self.first, usize::MAX)
    }

    /// Ends a term, and gives its span.
    pub fn leave(&mut self, outer: usize) -> Span {
        let span = self.taken();
        self.first = self.first.min(outer);
        span
    }

    /// What has been taken for this term, with both halves of each pair of brackets.
    pub fn taken(&self) -> Span {
        let last = self.next.saturating_sub(1);
        let first = self.first.min(last);
        let widen = |(first, last): (usize, usize), &at: &usize| (first.min(at), last.max(at));
        let (first, last) = self.partners[first..=last].iter().fold((first, last), widen);
        self.span(first, last)
    }

    fn span(&self, first: usize, last: usize) -> Span {
        Span { start: self.tokens[first].start as u16, end: self.tokens[last].end as u16 }
    }
}

fn is_leaf(kind: TokenKind) -> bool {
    use TokenKind::*;

    matches!(kind, TokIdent | TokReservedWord | TokLeftBracket | TokLeftBrace)
        || matches!(kind, TokNull | TokTrue | TokFalse | TokString | TokBytes)
        || matches!(kind, TokInt | TokUint | TokFloat)
}
