//! Moving about a document and reading its values.

use std::borrow::Cow;

use super::{Document, FEW_KEYS, Index, Kind, Token};
use crate::domain::json::string::unescape;
use crate::domain::json::{JsonStr, Number, shorten, string_lossy};

/// A value or a key.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub(super) document: &'a Document<'a>,
    pub(super) index: u32,
}

impl<'a> Node<'a> {
    #[inline]
    pub(super) fn token(self) -> &'a Token {
        &self.document.tokens[self.index as usize]
    }

    /// Unique within its document.
    pub fn id(self) -> u32 {
        self.index
    }

    #[inline]
    pub fn kind(self) -> Kind {
        self.token().kind
    }

    /// How many containers it lies in.
    pub fn depth(self) -> usize {
        self.token().depth.into()
    }

    /// As it was written.
    #[inline]
    pub fn text(self) -> &'a str {
        let Token { start, end, .. } = *self.token();
        &self.document.text[start as usize..end as usize]
    }

    #[inline]
    pub fn json(self) -> JsonStr<'a> {
        JsonStr(self.text())
    }

    /// The number of members or elements.
    #[inline]
    pub fn len(self) -> usize {
        self.token().children as usize / if self.kind() == Kind::Object { 2 } else { 1 }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    pub fn as_bool(self) -> Option<bool> {
        (self.kind() == Kind::Boolean).then(|| self.text() == "true")
    }

    pub fn as_number(self) -> Option<Number<'a>> {
        Number::parse(self.text())
    }

    /// With U+FFFD for each unpaired surrogate.
    #[inline]
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        match self.unescaped() {
            Some(plain) => Some(Cow::Borrowed(plain)),
            None => string_lossy(self.text()),
        }
    }

    /// What a key says.
    #[inline]
    pub fn name(self) -> Cow<'a, str> {
        self.as_str().unwrap_or_default()
    }

    /// A string's exact value, as WTF-8.
    pub(in crate::domain::json) fn string_bytes(self) -> Cow<'a, [u8]> {
        match self.unescaped() {
            Some(plain) => Cow::Borrowed(plain.as_bytes()),
            None => Cow::Owned(unescape(self.text()).unwrap_or_default()),
        }
    }

    #[inline]
    fn unescaped(self) -> Option<&'a str> {
        let Token { start, end, kind: Kind::String, escaped: false, .. } = *self.token() else {
            return None;
        };
        self.document.text.get(start as usize + 1..end as usize - 1)
    }

    /// Nothing unless it is an array.
    #[inline]
    pub fn elements(self) -> Elements<'a> {
        self.children_if(Kind::Array)
    }

    /// Keys and values. Nothing unless it is an object.
    #[inline]
    pub fn members(self) -> Members<'a> {
        Members(self.children_if(Kind::Object))
    }

    #[inline]
    fn children_if(self, kind: Kind) -> Elements<'a> {
        let end = if self.kind() == kind { self.token().next } else { 0 };
        Elements { document: self.document, index: self.index + 1, end }
    }

    #[inline]
    pub fn get(self, name: &str) -> Option<Self> {
        match self.table() {
            Some(index) => index.member(self, name),
            None => self.members().find_map(|(key, value)| key.is_named(name).then_some(value)),
        }
    }

    /// An array's element.
    pub fn at(self, position: usize) -> Option<Self> {
        match self.table() {
            Some(index) => index.element(self, position),
            None if position < self.len() => self.elements().nth(position),
            None => None,
        }
    }

    /// How many children [`Node::get`] or [`Node::at`] may have to pass.
    #[inline]
    pub fn search_length(self) -> usize {
        if self.table().is_some() { 4 } else { self.len() }
    }

    #[inline]
    fn table(self) -> Option<&'a Index> {
        self.document.index.as_deref().filter(|_| self.len() > FEW_KEYS)
    }

    #[inline]
    pub(super) fn is_named(self, name: &str) -> bool {
        match self.unescaped() {
            Some(plain) => plain == name,
            // No escape takes more than six bytes, so a huge key is never decoded for nothing.
            None => self.text().len() <= 6 * name.len() + 2 && self.name() == name,
        }
    }

    /// Itself and every key and value inside it.
    pub fn subtree(self) -> impl ExactSizeIterator<Item = Self> {
        (self.index..self.token().next).map(move |index| Self { index, ..self })
    }

    /// Whether `other` is in its [`Node::subtree`].
    pub fn holds(self, other: Self) -> bool {
        (self.index..self.token().next).contains(&other.index)
    }

    /// The keys and positions that lead here from the root. For a key, those of its object.
    pub fn path(self) -> Vec<Cow<'a, str>> {
        let (mut path, mut here) = (Vec::new(), self.document.root());
        loop {
            let members = here.members().filter(|(_, value)| value.holds(self));
            let elements = here.elements().enumerate().filter(|(_, value)| value.holds(self));
            let mut steps = (members.map(|(key, value)| (key.name(), value)))
                .chain(elements.map(|(position, value)| (position.to_string().into(), value)));
            let Some((step, child)) = steps.next() else { return path };
            path.push(step);
            here = child;
        }
    }

    /// Its path as a JSON Pointer short enough for a message, with `/` for the root.
    pub fn pointer(self) -> String {
        let escape = |step: &Cow<str>| shorten(step, 200).replace('~', "~0").replace('/', "~1");
        let steps: Vec<_> = self.path().iter().map(escape).collect();
        format!("/{}", shorten(&steps.join("/"), 400))
    }
}

#[derive(Clone)]
pub struct Elements<'a> {
    document: &'a Document<'a>,
    index: u32,
    end: u32,
}

impl<'a> Iterator for Elements<'a> {
    type Item = Node<'a>;

    #[inline]
    fn next(&mut self) -> Option<Node<'a>> {
        let node = Node { document: self.document, index: self.index };
        (self.index < self.end).then(|| {
            self.index = node.token().next;
            node
        })
    }
}

#[derive(Clone)]
pub struct Members<'a>(Elements<'a>);

impl<'a> Iterator for Members<'a> {
    type Item = (Node<'a>, Node<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some((self.0.next()?, self.0.next()?))
    }
}
