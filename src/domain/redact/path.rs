//! Matching `redact.fields` against the way down into a value.
//!
//! A path may begin at any depth, since a tool's arguments and results come back wrapped: in an
//! MCP result, in a model's answer, and in the next request to that model.

/// What a value is to its step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Args,
    Result,
    Context,
    /// Such as a model's turn or an error, which may quote any of the others.
    Other,
}

/// The paths that apply to one part.
pub(super) struct Paths<'a>(Vec<Vec<&'a str>>);

/// What is left of the paths that the way so far has begun.
pub(super) type Begun<'a> = Vec<&'a [&'a str]>;

impl Part {
    fn named(name: &str) -> Option<Self> {
        match name {
            "args" | "input" => Some(Self::Args),
            "result" | "output" => Some(Self::Result),
            "context" => Some(Self::Context),
            _ => None,
        }
    }
}

/// The names that a field comes to in this part. With none, it is the whole part.
pub(super) fn names_in(field: &str, part: Part) -> Vec<&str> {
    let mut names = Vec::from_iter(field.split('.'));
    let is_about = |own| own == part || (part == Part::Other && names.len() > 1);
    if Part::named(names[0]).is_some_and(is_about) {
        names.remove(0);
    }
    names
}

pub(super) fn fits(name: &str, key: &str) -> bool {
    name == "*" || name.eq_ignore_ascii_case(key)
}

impl<'a> Paths<'a> {
    pub fn new(fields: &'a [String], part: Part) -> Self {
        Self(fields.iter().map(|field| names_in(field, part)).collect())
    }

    pub fn name_the_whole(&self) -> bool {
        self.0.iter().any(Vec::is_empty)
    }

    /// Whether a text that is not JSON has the last key of a path, quoted and before a colon, as a
    /// code block or a truncated answer may. In a text that begins as an object, it needs no quotes.
    pub fn are_keys_in(&self, text: &str) -> bool {
        const QUOTES: [char; 2] = ['"', '\''];
        let is_key = |name: &&&str| **name != "*" && name.parse::<usize>().is_err();
        let keys = || self.0.iter().filter_map(|names| names.iter().rfind(is_key));
        let before_colons = text.rsplit(':').skip(1).map(str::trim_end);
        let quoted = before_colons.clone().filter_map(|part| part.strip_suffix(QUOTES));
        let named =
            quoted.filter_map(|own| own.trim_end_matches('\\').rsplit(['"', '\'', '.']).next());
        let is_object = text.trim_start().starts_with('{');
        let bare = before_colons.take_while(|_| is_object);
        let bare =
            bare.filter_map(|part| part.rsplit(['{', ',', '\n']).next()).map(str::trim_start);
        named.chain(bare).any(|name| keys().any(|key| fits(key, name)))
    }

    /// `None` if a path ends at this member. A key that holds dots is several steps.
    pub fn after_key(&'a self, begun: &Begun<'a>, key: &str) -> Option<Begun<'a>> {
        let (mut names, mut next) = (key.split('.'), None::<Begun>);
        names.try_for_each(|key| {
            let before = next.as_ref().unwrap_or(begun).iter().copied();
            let all = before.chain(self.0.iter().map(Vec::as_slice));
            next = Some(advance(all, Vec::new(), |name| fits(name, key))?);
            Some(())
        })?;
        next
    }

    /// The same for an element. A path that does not name the position goes on into each.
    pub fn after_position(&self, begun: &Begun<'a>, position: usize) -> Option<Begun<'a>> {
        let fits = |name: &str| name == "*" || name.parse() == Ok(position);
        advance(begun.iter().copied(), begun.clone(), fits)
    }
}

fn advance<'a>(
    paths: impl Iterator<Item = &'a [&'a str]>,
    mut next: Begun<'a>,
    fits: impl Fn(&str) -> bool,
) -> Option<Begun<'a>> {
    for (_, rest) in paths.filter_map(<[_]>::split_first).filter(|(name, _)| fits(name)) {
        if rest.is_empty() {
            return None;
        }
        if !next.iter().any(|own| std::ptr::eq(*own, rest)) {
            next.push(rest);
        }
    }
    Some(next)
}
