//! Charging for schemas, patterns and rules while they are compiled.
//!
//! [`Account::compile`] names the payer for all that its thread compiles meanwhile, so a compiler
//! only says how much it is about to take. Outside it, as in the command line, nothing is charged.

use std::any::Any;
use std::cell::RefCell;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use sha2::{Digest, Sha256};

use super::{Account, Charge, MemoryFull, Use};

thread_local! {
    static PAYER: RefCell<Option<Payer>> = const { RefCell::new(None) };
}

struct Payer {
    account: Account,
    refusal: Option<MemoryFull>,
}

/// Puts back the outer payer, also after a panic.
struct Outer(Option<Payer>);

impl Drop for Outer {
    fn drop(&mut self) {
        PAYER.set(self.0.take());
    }
}

/// What a project has compiled and still uses, by a hash of its source.
#[derive(Default)]
pub(super) struct Known(HashMap<[u8; 32], Weak<dyn Any + Send + Sync>>);

impl Account {
    /// If any charge is refused, what `work` gives is thrown away. So a lack of memory is never
    /// taken for a fault in the source.
    pub fn compile<T>(&self, work: impl FnOnce() -> T) -> Result<T, MemoryFull> {
        let _outer = Outer(PAYER.replace(Some(Payer { account: self.clone(), refusal: None })));
        let compiled = work();
        refusal().map_or(Ok(compiled), Err)
    }
}

fn payer() -> Option<Account> {
    PAYER.with_borrow(|payer| Some(payer.as_ref()?.account.clone()))
}

fn refusal() -> Option<MemoryFull> {
    PAYER.with_borrow(|payer| payer.as_ref()?.refusal)
}

/// Gives what the project has already compiled from this source, or else calls `compile`.
pub fn compile_once<T: Any + Send + Sync, E>(
    kind: &str,
    source: &str,
    compile: impl FnOnce() -> Result<T, E>,
) -> Result<Arc<T>, E> {
    let Some(account) = payer() else { return compile().map(Arc::new) };
    let key = Sha256::new().chain_update(kind).chain_update([0]).chain_update(source);
    let (key, known) = (key.finalize().into(), &account.0.known);
    let found = known.lock().0.get(&key).and_then(Weak::upgrade);
    if let Some(found) = found.and_then(|found| found.downcast().ok()) {
        return Ok(found);
    }
    let compiled = Arc::new(compile()?);
    if refusal().is_none() {
        let known = &mut known.lock().0;
        if known.len() == known.capacity() {
            known.retain(|_, entry| entry.strong_count() > 0);
            known.reserve(known.len());
        }
        known.insert(key, Arc::<T>::downgrade(&compiled));
    }
    Ok(compiled)
}

/// The memory of one compiled thing.
#[derive(Debug)]
pub struct Footprint(Option<Charge>);

impl Default for Footprint {
    fn default() -> Self {
        Self(payer().map(|account| account.empty(Use::Compiled)))
    }
}

impl Footprint {
    pub fn of(bytes: usize) -> Result<Self, MemoryFull> {
        let mut footprint = Self::default();
        footprint.grow(bytes).map(|()| footprint)
    }

    /// After one refusal every other fails too, so that the compiling ends quickly.
    pub fn grow(&mut self, more: usize) -> Result<(), MemoryFull> {
        let Some(charge) = &mut self.0 else { return Ok(()) };
        refusal().map_or_else(|| charge.grow(more), Err).inspect_err(|full| {
            PAYER
                .with_borrow_mut(|payer| payer.iter_mut().for_each(|own| own.refusal = Some(*full)))
        })
    }

    pub fn room(&self) -> usize {
        self.0.as_ref().map_or(usize::MAX, |charge| charge.account().room(Use::Compiled))
    }

    /// An empty one on the same account, for what the thing takes once it is in use.
    pub fn another(&self) -> Self {
        Self(self.0.as_ref().map(|charge| charge.account().empty(Use::Compiled)))
    }

    /// Whether it could be raised to `bytes`. Unlike `grow`, a refusal fails nothing else.
    pub fn covers(&mut self, bytes: usize) -> bool {
        self.0.as_mut().is_none_or(|own| bytes <= own.bytes() || own.resize(bytes).is_ok())
    }
}

/// For compilers whose errors are text.
impl From<MemoryFull> for String {
    fn from(full: MemoryFull) -> Self {
        full.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::MemoryBudget;

    fn compiled(source: &str) -> Result<Arc<Footprint>, MemoryFull> {
        compile_once("test", source, || Footprint::of(1000))
    }

    #[test]
    fn a_project_compiles_equal_sources_once_while_it_uses_them() {
        let budget = MemoryBudget::new(80_000);
        let (own, other) = (budget.account(0), budget.account(1));
        let held = own.compile(|| ["a", "a", "b"].map(compiled)).unwrap();
        let _theirs = other.compile(|| compiled("a")).unwrap();
        assert_eq!((own.used(), other.used()), (2000, 1000));
        drop(held);
        assert_eq!(own.used(), 0);
    }

    #[test]
    fn a_refusal_fails_the_whole_even_if_a_compiler_swallows_it() {
        let account = MemoryBudget::new(8000).account(0);
        assert!(account.compile(|| ["a", "b"].map(|source| compiled(source).ok())).is_err());
        assert_eq!(account.used(), 0);
        assert!(account.compile(|| compiled("b")).unwrap().is_ok());
    }
}
