//! The server's own tools and schemas. The proxy asks for them itself, since a client may call
//! before it lists, read only the first page, or go by an old list.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, oneshot};
use tokio::time::timeout;

use super::message::{Request, envelope};
use super::{Host, Link, Proxy, spelling};
use crate::domain::id::RunId;
use crate::domain::json::raw::{Object, Raw, array};
use crate::domain::json::{Document, Json, shorten};
use crate::gate::{Denial, random_name};

const MAX_PAGES: usize = 1000;
/// Servers often say that their list is never fresh, which would cost each call a second request.
/// An old schema never lifts a rule of the agent's.
const SHORTEST_LIFE: Duration = Duration::from_secs(60);
/// In `_meta`, what a request of a stateless session says about the client.
const PROTOCOL_PREFIX: &str = "io.modelcontextprotocol/";

/// By name. A name that is listed with two schemas has none.
type Schemas = BTreeMap<String, Option<Json>>;

pub struct Catalog {
    /// Of the ids of our own requests, so that none is one of the client's.
    prefix: String,
    asked: Cell<u64>,
    awaited: RefCell<Option<(String, oneshot::Sender<Json>)>>,
    /// Raised whenever the list may have changed.
    generation: Cell<u64>,
    /// What the run has been given.
    listing: Mutex<Option<Listing>>,
    /// Roughly the bytes that the listing holds.
    pub weight: Cell<usize>,
}

struct Listing {
    schemas: Schemas,
    generation: u64,
    expires: Option<Instant>,
}

impl Catalog {
    pub fn new() -> Self {
        let (asked, awaited, generation, listing, weight) = Default::default();
        Self {
            prefix: format!("checkrein-{}-", random_name()),
            asked,
            awaited,
            generation,
            listing,
            weight,
        }
    }

    pub fn invalidate(&self) {
        self.generation.update(|generation| generation + 1);
    }

    /// Whether a message answers a request of ours, and so is not for the client.
    pub fn take_answer(&self, message: &Json) -> bool {
        let id = Raw::of(message).get("id").string().filter(|id| id.starts_with(&self.prefix));
        let Some(id) = id else { return false };
        if let Some((_, asker)) = self.awaited.borrow_mut().take_if(|(awaited, _)| *awaited == id) {
            let _ = asker.send(message.clone()); // Its call may have been cancelled.
        }
        true
    }

    fn is_current(&self, listing: &Listing) -> bool {
        listing.generation == self.generation.get()
            && listing.expires.is_none_or(|end| Instant::now() < end)
    }
}

impl<H: Host> Proxy<H> {
    /// Makes sure that the run has the tool's current schema, which the guard then applies, and gives it.
    pub(super) async fn check_against_catalog(
        &self,
        run: RunId,
        request: &Request,
        link: &impl Link,
    ) -> Result<Option<Json>, Denial> {
        if !request.is_tool {
            return Ok(None);
        }
        let schema = timeout(self.host.timeout(), self.schema_of(run, request, link)).await;
        let schema = schema.map_err(|_| Denial::unchecked("getting the tools took too long"))??;
        // What is unreadable here, the guard blocks.
        if let (Ok(schema), Ok(args)) =
            (Document::read(&schema), Document::read(&request.call.args))
            && let Some((given, meant)) = spelling::near_miss(schema.root(), args.root())
        {
            let given = shorten(&given, 80);
            return Err(Denial::new(format_args!(
                "Spell the argument \"{given}\" as \"{meant}\"."
            )));
        }
        Ok(Some(schema))
    }

    async fn schema_of(
        &self,
        run: RunId,
        request: &Request,
        link: &impl Link,
    ) -> Result<Json, Denial> {
        let (mut listing, tool) = (self.catalog.listing.lock().await, &request.call.tool);
        let has_it = |it: &Listing| self.catalog.is_current(it) && it.schemas.contains_key(tool);
        let mut is_stale = !listing.as_ref().is_some_and(has_it);
        while is_stale {
            let fresh = self.list_tools(request, link).await?;
            // Cleared first, since a cancelled call leaves it unknown which schemas the run has.
            let is_new = listing.take().is_none_or(|old| old.schemas != fresh.schemas);
            if is_new && !self.host.shares_run() {
                self.supply(run, &fresh.schemas).await?;
            }
            is_stale = fresh.generation != self.catalog.generation.get();
            self.catalog.weight.set(fresh.weight());
            *listing = Some(fresh);
        }
        // A run has one set of schemas, which another of its users may have replaced.
        if let Some(listing) = listing.as_ref().filter(|_| self.host.shares_run()) {
            self.supply(run, &listing.schemas).await?;
        }
        match listing.as_ref().and_then(|listing| listing.schemas.get(tool)) {
            Some(Some(schema)) => Ok(schema.clone()),
            Some(None) => Err(Denial::unchecked("the server lists two tools of this name")),
            None => Err(Denial::new("The server lists no tool of this name.")),
        }
    }

    async fn list_tools(&self, request: &Request, link: &impl Link) -> Result<Listing, Denial> {
        let meta = request.params().get("_meta").members().into_iter();
        let meta = Vec::from_iter(meta.filter(|(name, _)| name.starts_with(PROTOCOL_PREFIX)));
        let meta = (!meta.is_empty())
            .then(|| meta.iter().fold(Object::new(), |all, (name, value)| all.json(name, value)));
        let (schemas, generation) = (Schemas::new(), self.catalog.generation.get());
        let (mut listing, mut cursor) =
            (Listing { schemas, generation, expires: None }, None::<String>);
        let mut followed = HashSet::new();
        for _ in 0..MAX_PAGES {
            let params =
                Object::new().json_if("cursor", cursor.as_ref()).json_if("_meta", meta.as_ref());
            let answer = self.ask_for_page(params, link).await?;
            let page = Raw::of(&answer).get("result");
            if !page.get("tools").is_list() {
                // An empty cursor is a cursor, but older servers write it for "no more pages".
                if cursor.as_deref() == Some("\"\"") {
                    return Ok(listing);
                }
                let cause = Raw::of(&answer).get("error").get("message").or("no list came");
                return Err(Denial::unchecked(format!(
                    "the server did not list its tools ({cause})"
                )));
            }
            let known = listing.schemas.len();
            listing.add(page);
            cursor = page.get("nextCursor").present().map(|cursor| cursor.to_string());
            // Given that cursor, such a server may also start again from its first page.
            let is_repeat = |next| !followed.insert(next) && listing.schemas.len() == known;
            if cursor.clone().is_none_or(is_repeat) {
                return Ok(listing);
            }
        }
        Err(Denial::unchecked(format_args!("the server's tools fill more than {MAX_PAGES} pages")))
    }

    async fn ask_for_page(&self, params: Object, link: &impl Link) -> Result<Json, Denial> {
        let Catalog { prefix, asked, awaited, .. } = &self.catalog;
        let id = format!("{prefix}{}", asked.replace(asked.get() + 1));
        let message =
            envelope().text("id", &id).text("method", "tools/list").json("params", params);
        let (asker, answer) = oneshot::channel();
        awaited.replace(Some((id, asker)));
        link.ask(format!("{message}\n")).await;
        answer.await.map_err(|_| Denial::unchecked("the server did not list its tools"))
    }

    async fn supply(&self, run: RunId, schemas: &Schemas) -> Result<(), Denial> {
        let tools = schemas.iter().filter_map(|(name, schema)| {
            Some(Object::new().text("name", name).json("schema", Raw::of(schema.as_ref()?)))
        });
        let tools = || Object::new().json("tools", array(tools)).to_json();
        Ok(self.host.supply_schemas(run, tools).await?)
    }
}

impl Listing {
    fn weight(&self) -> usize {
        let weight = |(name, schema): (&String, &Option<Json>)| {
            128 + name.len() + schema.as_ref().map_or(0, |schema| schema.text().len())
        };
        self.schemas.iter().map(weight).sum()
    }

    fn add(&mut self, page: Raw) {
        for tool in page.get("tools").items() {
            // Without a schema it stays unlisted, and so blocked.
            let schema = tool.get("inputSchema").present().map(Raw::to_json);
            let (Some(name), Some(schema)) = (tool.get("name").string(), schema) else { continue };
            let known = self.schemas.entry(name.into()).or_insert_with(|| Some(schema.clone()));
            known.take_if(|known| *known != schema);
        }
        let life = page.get("ttlMs").count().map(|ms| Duration::from_millis(ms).max(SHORTEST_LIFE));
        let end = life.and_then(|life| Instant::now().checked_add(life));
        self.expires = self.expires.into_iter().chain(end).min();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_lasts_as_long_as_its_shortest_lived_page() {
        let catalog = Catalog::new();
        let mut listing = Listing { schemas: Schemas::new(), generation: 0, expires: None };
        let mut life_after = |page: &str| {
            listing.add(Raw::of(&Json::parse(page).unwrap()));
            assert!(catalog.is_current(&listing));
            listing.expires.map(|end| (end - Instant::now()).as_secs().div_ceil(60))
        };
        assert_eq!(life_after("{}"), None);
        assert_eq!(life_after(r#"{"ttlMs": 3600000}"#), Some(60));
        assert_eq!(life_after(r#"{"ttlMs": 0}"#), Some(1));
        assert_eq!(life_after(r#"{"ttlMs": 3600000}"#), Some(1));
        assert!(!catalog.is_current(&Listing { expires: Some(Instant::now()), ..listing }));
    }
}
