//! Finds what a `$ref` points to, and which draft a subschema is written in.

use foldhash::HashMap;
use jsonschema::{Uri, uri};
use percent_encoding::percent_decode_str;

use super::InvalidSchema;
use crate::domain::json::{Kind, Node};

const MAX_RESOURCES: usize = 1_000;

/// Keywords that hold a subschema or a list of them.
pub const APPLICATORS: [&str; 15] = [
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "contains",
    "else",
    "if",
    "items",
    "not",
    "oneOf",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// Keywords that hold subschemas by name.
pub const NAMED_APPLICATORS: [&str; 4] =
    ["dependencies", "dependentSchemas", "patternProperties", "properties"];
pub const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];

/// The drafts, as far as they give one spelling different meanings.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Draft {
    Three,
    Four,
    SixOrSeven,
    Later,
}

/// The root, or a subschema with an `$id`.
struct Resource<'a> {
    root: Node<'a>,
    uri: Uri<String>,
    draft: Draft,
    anchors: HashMap<String, Anchor<'a>>,
}

struct Anchor<'a> {
    /// None if different subschemas claim the name.
    place: Option<Node<'a>>,
    dynamic: bool,
}

pub struct Resources<'a> {
    /// In the order of the text, so the root is first.
    all: Vec<Resource<'a>>,
    /// The containers that pointers have passed through, so that each is scanned once.
    children: HashMap<u32, HashMap<String, Node<'a>>>,
}

impl<'a> Resources<'a> {
    pub fn find(root: Node<'a>) -> Result<Self, InvalidSchema> {
        let uri = uri::from_str("schema:///").map_err(|error| InvalidSchema::at(root, error))?;
        let draft = declared_draft(root)?.unwrap_or(Draft::Later);
        let all = vec![Resource { root, uri, draft, anchors: HashMap::default() }];
        let mut resources = Self { all, children: HashMap::default() };
        resources.visit(root, 0)?;
        Ok(resources)
    }

    fn visit(&mut self, schema: Node<'a>, mut owner: usize) -> Result<(), InvalidSchema> {
        let draft = declared_draft(schema)?.unwrap_or(self.all[owner].draft);
        let id =
            given(schema, "$id").or_else(|| given(schema, "id").filter(|_| draft <= Draft::Four));
        if let Some(id) = id.filter(|_| draft == Draft::Later || schema.get("$ref").is_none()) {
            let text = id.as_str().ok_or_else(|| InvalidSchema::at(id, "must be a string"))?;
            let (address, anchor) = text.split_once('#').unwrap_or((&text, ""));
            if !address.is_empty() {
                let uri = uri::resolve_against(&self.all[owner].uri.borrow(), address);
                let uri = uri.map_err(|_| InvalidSchema::at(id, "must be a URI"))?;
                if self.all.len() > MAX_RESOURCES || uri.as_str().len() > 2_048 {
                    return Err(InvalidSchema::at(id, "is one $id too many, or too long"));
                }
                if schema.id() == 0 {
                    self.all.clear();
                }
                owner = self.all.len();
                self.all.push(Resource { root: schema, uri, draft, anchors: HashMap::default() });
            }
            if !anchor.is_empty() {
                self.all[owner].add_anchor(anchor, schema, false);
            }
        }
        for (key, value) in schema.members() {
            let (keyword, resource) = (&*key.name(), &mut self.all[owner]);
            match keyword {
                "$anchor" => resource.add_anchor(&value.name(), schema, false),
                "$dynamicAnchor" => resource.add_anchor(&value.name(), schema, true),
                // 2019-09's form of a dynamic anchor, which has no name.
                "$recursiveAnchor" if value.text() == "true" && schema.holds(resource.root) => {
                    resource.add_anchor("", schema, true);
                }
                _ if APPLICATORS.contains(&keyword) => {
                    let mut subschemas = value.elements().chain([value]);
                    subschemas.try_for_each(|subschema| self.visit(subschema, owner))?;
                }
                _ if NAMED_APPLICATORS.contains(&keyword) || DEFINITIONS.contains(&keyword) => {
                    value.members().try_for_each(|(_, subschema)| self.visit(subschema, owner))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn draft_of(&self, schema: Node<'a>) -> Draft {
        self.all[self.owner(schema)].draft
    }

    fn owner(&self, node: Node<'a>) -> usize {
        self.all.iter().rposition(|resource| resource.root.holds(node)).unwrap_or(0)
    }

    /// `reference` is the value of a `$ref`, or if `dynamic` of a `$dynamicRef` or `$recursiveRef`.
    pub fn resolve(
        &mut self,
        reference: Node<'a>,
        dynamic: bool,
    ) -> Result<Node<'a>, InvalidSchema> {
        let text =
            reference.as_str().ok_or_else(|| InvalidSchema::at(reference, "must be a string"))?;
        let refuse = |problem| InvalidSchema::at(reference, format_args!("({text}) {problem}"));
        let (address, fragment) = text.split_once('#').unwrap_or((&text, ""));
        let fragment = percent_decode_str(fragment).decode_utf8_lossy();
        let resource = self.addressed(reference, address).map_err(refuse)?;
        let anchor = resource.anchors.get(&*fragment);
        let target = if dynamic && anchor.is_some_and(|anchor| anchor.dynamic) {
            self.outermost(&fragment).map_err(refuse)?
        } else if let Some(pointer) = fragment.strip_prefix('/') {
            let start = resource.root;
            pointer.split('/').try_fold(start, |parent, step| self.child(parent, step))
        } else if fragment.is_empty() {
            Some(resource.root)
        } else {
            anchor.and_then(|anchor| anchor.place)
        };
        target.ok_or_else(|| refuse("must point to exactly one place in this schema"))
    }

    fn addressed(&self, from: Node<'a>, address: &str) -> Result<&Resource<'a>, &'static str> {
        const OUTSIDE: &str = "points outside this schema; copy that definition into $defs";
        let owner = &self.all[self.owner(from)];
        if address.is_empty() {
            return Ok(owner);
        }
        let uri = uri::resolve_against(&owner.uri.borrow(), address).map_err(|_| OUTSIDE)?;
        let mut named = self.all.iter().filter(|resource| resource.uri == uri);
        let first = named.next().ok_or(OUTSIDE)?;
        if named.any(|other| other.root.text() != first.root.text()) {
            return Err("names an $id that different subschemas share; give each its own");
        }
        Ok(first)
    }

    /// Where a dynamic reference lands, provided that is the same however it was reached.
    fn outermost(&self, name: &str) -> Result<Option<Node<'a>>, &'static str> {
        let mut holders = self.all.iter().enumerate().filter_map(|(position, resource)| {
            Some((position, resource.anchors.get(name).filter(|anchor| anchor.dynamic)?))
        });
        match (holders.next(), holders.next()) {
            (Some((0, anchor)), _) | (Some((_, anchor)), None) => Ok(anchor.place),
            _ => Err("could land on several dynamic anchors; use a plain $ref"),
        }
    }

    fn child(&mut self, parent: Node<'a>, step: &str) -> Option<Node<'a>> {
        let children = self.children.entry(parent.id()).or_insert_with(|| match parent.kind() {
            Kind::Array => (0..).map(|at: usize| at.to_string()).zip(parent.elements()).collect(),
            _ => parent.members().map(|(key, value)| (key.name().into_owned(), value)).collect(),
        });
        children.get(&step.replace("~1", "/").replace("~0", "~")).copied()
    }
}

impl<'a> Resource<'a> {
    fn add_anchor(&mut self, name: &str, schema: Node<'a>, dynamic: bool) {
        let new = Anchor { place: Some(schema), dynamic };
        let anchor = self.anchors.entry(name.to_owned()).or_insert(new);
        anchor.place = anchor.place.filter(|known| known.text() == schema.text());
        anchor.dynamic |= dynamic;
    }
}

/// The value of a keyword, unless it is `null`.
pub fn given<'a>(schema: Node<'a>, keyword: &str) -> Option<Node<'a>> {
    schema.get(keyword).filter(|value| value.kind() != Kind::Null)
}

fn declared_draft(schema: Node<'_>) -> Result<Option<Draft>, InvalidSchema> {
    let Some(label) = given(schema, "$schema") else { return Ok(None) };
    let text = label.name();
    let address = text.split_once("://").map_or("", |(_, rest)| rest.trim_end_matches(['#', '/']));
    Ok(Some(match address {
        "json-schema.org/draft-03/schema" => Draft::Three,
        "json-schema.org/draft-04/schema" | "json-schema.org/draft-05/schema" => Draft::Four,
        "json-schema.org/draft-06/schema" | "json-schema.org/draft-07/schema" => Draft::SixOrSeven,
        "json-schema.org/draft/2019-09/schema"
        | "json-schema.org/draft/2020-12/schema"
        | "json-schema.org/schema" => Draft::Later,
        _ if address.starts_with("spec.openapis.org/oas/3.") => Draft::Later,
        _ => {
            let cure = "must name JSON Schema draft 3, 4, 6, 7, 2019-09 or 2020-12, or be left out";
            return Err(InvalidSchema::at(label, cure));
        }
    }))
}
