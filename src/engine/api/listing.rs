//! Lists. Any one item may be as large as a request, so items are read one at a time, and only
//! when the caller asks for them.

use crate::engine::{Engine, Error, Page, Result};
use crate::store::{self, Store, View};

/// The items of a list, of which none has to be in memory yet.
///
/// The first piece comes from the view of the store that chose them, so read it or drop it soon.
/// In later pieces items are as they are by then: they may no longer match the filter, and those
/// that have been erased are left out.
pub struct Listing<T> {
    /// Of all that match, outside the window too.
    pub total: u64,
    engine: Engine,
    items: Items<T>,
    /// Whether all of it is in memory, and too small to be worth another thread.
    pub(super) is_light: bool,
}

/// Reads each item as it is asked for, and so may block.
pub struct Items<T> {
    view: LazyView,
    source: Box<dyn Source<T>>,
}

pub(super) trait Source<T>: Send {
    fn next(&mut self, view: &mut LazyView) -> Result<Option<T>>;

    /// Whether it is known that nothing is left.
    fn is_spent(&self) -> bool;

    /// A piece has ended. Its view is closed, unless this takes it.
    fn pause(&mut self, _view: LazyView) {}
}

/// A view of the store that is opened when it is first needed. While one is open, the store cannot
/// reuse the space that it sees.
pub(in crate::engine) struct LazyView {
    store: Store,
    open: Option<Box<View>>,
}

impl LazyView {
    pub fn of(engine: &Engine) -> Self {
        Self::of_store(&engine.core.store)
    }

    pub fn of_store(store: &Store) -> Self {
        Self { store: store.clone(), open: None }
    }

    pub fn get(&mut self) -> Result<&View> {
        let view = match self.open.take() {
            Some(view) => view,
            None => Box::new(self.store.view()?),
        };
        Ok(self.open.insert(view))
    }

    /// Hands over the view that is open, so that the next one is fresh.
    fn take(&mut self) -> Self {
        Self { store: self.store.clone(), open: self.open.take() }
    }
}

impl<T> Iterator for Items<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        self.source.next(&mut self.view).transpose()
    }
}

impl<T> Items<T> {
    pub fn is_spent(&self) -> bool {
        self.source.is_spent()
    }
}

impl<T: Send + 'static> Listing<T> {
    pub(super) fn new(engine: &Engine, total: u64, source: impl Source<T> + 'static) -> Self {
        let items = Items { view: LazyView::of(engine), source: Box::new(source) };
        Self { total, engine: engine.clone(), items, is_light: false }
    }

    /// For items that are in memory already.
    pub fn of(engine: &Engine, items: Vec<T>) -> Self {
        Self::holding(engine, items, ())
    }

    /// The same, and it keeps the `charge` for their memory until it is dropped.
    pub(super) fn holding(engine: &Engine, items: Vec<T>, charge: impl Send + 'static) -> Self {
        Self::new(
            engine,
            items.len() as u64,
            InMemory { items: items.into_iter(), _charge: charge },
        )
    }

    pub fn is_light(&self) -> bool {
        self.is_light
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Lists the parts of each item in its place. They all come from the view that the item did.
    pub(super) fn in_parts<Part: 'static, Parts: Source<Part> + 'static>(
        self,
        split: fn(T) -> Parts,
    ) -> Listing<Part> {
        let Self { total, engine, items: Items { view, source }, is_light } = self;
        let source = Box::new(InParts { items: source, split, begun: None, held: None });
        Listing { total, engine, items: Items { view, source }, is_light }
    }

    /// Gives each item with something more, from the same view of the store.
    pub(super) fn beside<More: 'static>(self, read: ReadMore<T, More>) -> Listing<(T, More)> {
        let Self { total, engine, items: Items { view, source }, is_light } = self;
        let source = Box::new(Beside { items: source, read });
        Listing { total, engine, items: Items { view, source }, is_light }
    }

    /// Has `read` take as many items as it wants, off the caller's thread and from one view of the
    /// store. Gives the rest of the list, if there may be any.
    pub async fn piece<U: Send + 'static>(
        mut self,
        read: impl FnOnce(&mut Items<T>) -> Result<U> + Send + 'static,
    ) -> Result<(U, Option<Self>)> {
        let (engine, is_light) = (self.engine.clone(), self.is_light);
        let work = move || {
            let piece = read(&mut self.items)?;
            self.items.source.pause(self.items.view.take());
            Ok((piece, (!self.items.is_spent()).then_some(self)))
        };
        if is_light { work() } else { engine.compute(work).await? }
    }

    /// Reads all of it, and holds only what `keep` makes of each item.
    pub async fn gather<U: Send + 'static>(
        self,
        mut keep: impl FnMut(T) -> U + Send + 'static,
    ) -> Result<Page<U>> {
        let total = self.total;
        let (items, _) =
            self.piece(move |items| items.map(|item| item.map(&mut keep)).collect()).await?;
        Ok(Page { items, total })
    }

    /// Reads all of it into memory, however large that is.
    pub async fn all(self) -> Result<Vec<T>> {
        Ok(self.gather(|item| item).await?.items)
    }
}

struct InMemory<T, Charge> {
    items: std::vec::IntoIter<T>,
    _charge: Charge,
}

impl<T: Send, Charge: Send> Source<T> for InMemory<T, Charge> {
    fn next(&mut self, _: &mut LazyView) -> Result<Option<T>> {
        Ok(self.items.next())
    }

    fn is_spent(&self) -> bool {
        self.items.len() == 0
    }
}

/// Rows of the store, by their keys.
struct Rows<Key, Read> {
    keys: std::vec::IntoIter<Key>,
    read: Read,
}

impl<T, Key: Send, Read> Source<T> for Rows<Key, Read>
where
    Read: Fn(&View, Key) -> Result<Option<T>, store::Error> + Send,
{
    fn next(&mut self, view: &mut LazyView) -> Result<Option<T>> {
        for key in &mut self.keys {
            if let Some(row) = (self.read)(view.get()?, key)? {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    fn is_spent(&self) -> bool {
        self.keys.len() == 0
    }
}

type ReadMore<T, More> = fn(&View, &T) -> Result<More, store::Error>;

struct Beside<T, More> {
    items: Box<dyn Source<T>>,
    read: ReadMore<T, More>,
}

impl<T, More> Source<(T, More)> for Beside<T, More> {
    fn next(&mut self, view: &mut LazyView) -> Result<Option<(T, More)>> {
        let Some(item) = self.items.next(view)? else { return Ok(None) };
        let more = (self.read)(view.get()?, &item)?;
        Ok(Some((item, more)))
    }

    fn is_spent(&self) -> bool {
        self.items.is_spent()
    }

    fn pause(&mut self, view: LazyView) {
        self.items.pause(view);
    }
}

struct InParts<T, Parts> {
    items: Box<dyn Source<T>>,
    split: fn(T) -> Parts,
    begun: Option<Parts>,
    /// The view of an item that was begun in an earlier piece, and may have been erased since.
    held: Option<LazyView>,
}

impl<T, Part, Parts: Source<Part>> Source<Part> for InParts<T, Parts> {
    fn next(&mut self, view: &mut LazyView) -> Result<Option<Part>> {
        if self.begun.is_none() {
            self.begun = self.items.next(view)?.map(self.split);
        }
        let Some(parts) = &mut self.begun else { return Ok(None) };
        let part = parts.next(self.held.as_mut().unwrap_or(view))?;
        if parts.is_spent() {
            (self.begun, self.held) = (None, None);
        }
        Ok(part)
    }

    fn is_spent(&self) -> bool {
        self.begun.is_none() && self.items.is_spent()
    }

    fn pause(&mut self, view: LazyView) {
        if self.begun.is_some() {
            self.held.get_or_insert(view);
        }
    }
}

impl Engine {
    /// Lists the rows whose keys `choose` finds once the store holds every acknowledged write.
    pub(super) async fn list<Key: Send + 'static, T: Send + 'static>(
        &self,
        choose: impl FnOnce(&View) -> Result<Page<Key>, store::Error> + Send + 'static,
        read: impl Fn(&View, Key) -> Result<Option<T>, store::Error> + Send + 'static,
    ) -> Result<Listing<T>> {
        Ok(self.list_with(|view| Ok((choose(view)?, ())), read).await?.0)
    }

    /// The same, with something else that `choose` finds.
    pub(super) async fn list_with<Key: Send + 'static, T: Send + 'static, Also: Send + 'static>(
        &self,
        choose: impl FnOnce(&View) -> Result<(Page<Key>, Also), store::Error> + Send + 'static,
        read: impl Fn(&View, Key) -> Result<Option<T>, store::Error> + Send + 'static,
    ) -> Result<(Listing<T>, Also)> {
        self.catch_up().await?;
        let mut view = LazyView::of(self);
        let choosing = self.compute(move || Ok::<_, Error>((choose(view.get()?)?, view)));
        let ((Page { items, total }, also), view) = choosing.await??;
        let mut listing = Listing::new(self, total, Rows { keys: items.into_iter(), read });
        listing.is_light = listing.items.is_spent();
        listing.items.view = view;
        Ok((listing, also))
    }
}
