//! YAML as JSON text. It works on the parser's events, since serde would round numbers to `f64`.

use foldhash::{HashMap, HashSet};
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Marker, Parser};

use crate::cli::client::{Object, Raw, array};
use crate::domain::guard::bundle::yaml::plain;
use crate::domain::json::{Json, MAX_NESTING, string_lossy};

/// Of what anchors hold and aliases expand to, so that a few lines cannot stand for gigabytes.
const MAX_COPIED_BYTES: usize = 32 << 20;

/// Every document but the empty ones.
pub fn to_json(text: &str) -> Result<Vec<Json>, String> {
    let mut reader = Reader::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| place(&error.info(), error.marker()))?;
        reader.take(&event).map_err(|problem| place(&problem, &span.start))?;
    }
    let filled = reader.documents.iter().filter(|document| *document != "null");
    filled.map(|document| Json::parse(document).map_err(|error| error.to_string())).collect()
}

fn place(problem: &str, at: &Marker) -> String {
    format!("{problem} at line {}, column {}", at.line(), at.col() + 1)
}

#[derive(Default)]
struct Reader {
    /// The collections that are open, each with its anchor.
    open: Vec<(Collection, Option<usize>)>,
    anchors: HashMap<usize, String>,
    copied_bytes: usize,
    documents: Vec<String>,
}

enum Collection {
    List(Vec<String>),
    Map(Map),
}

#[derive(Default)]
struct Map {
    object: Object,
    names: HashSet<String>,
    /// The key whose value comes next.
    key: Option<Key>,
    merged: Vec<Json>,
}

enum Key {
    Name(String),
    Merge,
}

impl Reader {
    fn take(&mut self, event: &Event) -> Result<(), String> {
        let is_text = event.tag().is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
        if let Some(tag) = event.tag().filter(|_| !is_text) {
            return Err(format!("the tag `{}` is not supported; quote the value", tag.original()));
        }
        let wants_key =
            matches!(self.open.last(), Some((Collection::Map(Map { key: None, .. }), _)));
        match event {
            Event::Scalar { value, style, .. } => {
                let is_plain = style.is_plain() && !is_text;
                if let Some((Collection::Map(map), _)) = self.open.last_mut()
                    && wants_key
                    && is_plain
                    && value == "<<"
                {
                    map.key = Some(Key::Merge);
                    return Ok(());
                }
                // A cap or a check that was left half written must not read as none.
                if style.is_omitted() && !self.open.is_empty() {
                    return Err("a value is missing; give one, or write `null`".into());
                }
                let json = if is_plain && !wants_key { plain(value)? } else { quoted(value) };
                self.add(json, event.anchor_id())
            }
            Event::Alias { anchor_id, .. } => {
                let json =
                    self.anchors.get(anchor_id).ok_or("an alias is inside its own anchor")?;
                let json = json.clone();
                self.count_copy(&json)?;
                self.add(json, None)
            }
            Event::SequenceStart { .. } => self.begin(Collection::List(Vec::new()), event),
            Event::MappingStart { .. } => self.begin(Collection::Map(Map::default()), event),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => match self.open.pop() {
                Some((Collection::List(items), anchor)) => self.add(array(items), anchor),
                Some((Collection::Map(map), anchor)) => self.add(map.finish(), anchor),
                None => Ok(()),
            },
            Event::UnresolvedAlias { name, .. } => Err(format!("there is no anchor `{name}`")),
            _ => Ok(()),
        }
    }

    fn begin(&mut self, collection: Collection, event: &Event) -> Result<(), String> {
        if self.open.len() == MAX_NESTING {
            return Err(format!("it nests more than {MAX_NESTING} levels deep"));
        }
        self.open.push((collection, event.anchor_id()));
        Ok(())
    }

    fn add(&mut self, json: String, anchor: Option<usize>) -> Result<(), String> {
        if let Some(anchor) = anchor {
            self.count_copy(&json)?;
            self.anchors.insert(anchor, json.clone());
        }
        match self.open.last_mut() {
            None => self.documents.push(json),
            Some((Collection::List(items), _)) => items.push(json),
            Some((Collection::Map(map), _)) => map.add(&json)?,
        }
        Ok(())
    }

    fn count_copy(&mut self, json: &str) -> Result<(), String> {
        self.copied_bytes += json.len();
        match self.copied_bytes > MAX_COPIED_BYTES {
            true => Err("its aliases expand to more than 32 MiB".into()),
            false => Ok(()),
        }
    }
}

impl Map {
    fn add(&mut self, json: &str) -> Result<(), String> {
        match self.key.take() {
            None => {
                let name = string_lossy(json).ok_or("a key must be text")?.into_owned();
                if !self.names.insert(name.clone()) {
                    return Err(format!("the key `{name}` is repeated"));
                }
                self.key = Some(Key::Name(name));
            }
            Some(Key::Name(name)) => {
                self.object = std::mem::take(&mut self.object).json(&name, json);
            }
            Some(Key::Merge) => {
                let json = Json::parse(json).map_err(|error| error.to_string())?;
                let given = Raw::of(&json);
                for source in if given.is_list() { given.items() } else { vec![given] } {
                    if !source.is_object() {
                        return Err("`<<` takes a mapping, or a list of them".into());
                    }
                    self.merged.push(source.to_json());
                }
            }
        }
        Ok(())
    }

    /// Its own keys win over merged ones, and earlier merged ones over later.
    fn finish(self) -> String {
        let Self { object, mut names, merged, .. } = self;
        let members = merged.iter().flat_map(|source| Raw::of(source).members());
        let new = members.filter(|(name, _)| names.insert(name.to_string()));
        new.fold(object, |object, (name, value)| object.json(&name, value)).to_string()
    }
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> String {
        to_json(text).map_or_else(|problem| problem, |all| array(all.iter().map(Raw::of)))
    }

    #[test]
    fn numbers_keep_every_digit_and_text_stays_text() {
        let yaml = "[9007199254740993, 123456789.123456789012, +5, -.5, 5., 1e400, '7', !!str 7, \
                    09:30, no, 1.2.3, ., ~, True, {1: null}]";
        let json = r#"[[9007199254740993,123456789.123456789012,5,-0.5,5.0,1e400,"7","7","09:30","no","1.2.3",".",null,true,{"1":null}]]"#;
        assert_eq!(read(yaml), json);
    }

    #[test]
    fn aliases_merges_and_documents_are_followed() {
        let yaml = "a: &x {k: 1, m: 2}\nb: {k: 3, <<: [*x, {m: 4, n: 5}]}\n---\n---\n- |-\n  5\n";
        assert_eq!(read(yaml), r#"[{"a":{"k":1,"m":2},"b":{"k":3,"m":2,"n":5}},["5"]]"#);
    }

    #[test]
    fn what_has_no_one_reading_is_refused_with_its_line() {
        let doubled = |n| format!("a{n}: &a{n} [*a{}, *a{0}]\n", n - 1);
        let bomb = format!("a0: &a0 [text]\n{}", String::from_iter((1..60).map(doubled)));
        for (yaml, cause) in [
            ("a: 1\nb: 007", "`007` is ambiguous"),
            ("a: 1_000", "`1_000` is ambiguous"),
            ("a: 0x1F", "`0x1F` is ambiguous"),
            ("a: -.inf", "`-.inf` is ambiguous"),
            ("a: 1\na: 2", "the key `a` is repeated at line 2"),
            ("a:\nb: 1", "a value is missing"),
            ("{a: 1,500}", "a value is missing"),
            ("a: !rm x", "the tag `!rm`"),
            ("[a]: 1", "a key must be text"),
            ("a: &x [*x]", "its own anchor"),
            ("<<: 5", "takes a mapping"),
            (&bomb, "more than 32 MiB"),
            (&"- ".repeat(200), "128 levels"),
        ] {
            let problem = read(yaml);
            assert!(problem.contains(cause) && problem.contains(" at line "), "{problem}");
        }
    }
}
