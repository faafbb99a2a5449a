//! Any panic fails a seed. The engine turns one into an error while it decides, and the runtime
//! swallows one in a task, so a broken assertion could otherwise go unseen.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    /// A seed runs wholly on its test's thread.
    static FIRST: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub fn forbidden(play: impl FnOnce() -> Result<(), String>) -> Result<(), String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            FIRST.with_borrow_mut(|first| _ = first.get_or_insert_with(|| info.to_string()));
            report(info);
        }));
    });
    FIRST.take();
    let played = panic::catch_unwind(AssertUnwindSafe(play)).unwrap_or(Ok(()));
    match FIRST.take() {
        Some(panic) => Err(format!("it {panic}\n{}", played.err().unwrap_or_default())),
        None => played,
    }
}

#[test]
fn a_panic_fails_a_seed_even_if_something_catches_it() {
    let swallowed = || {
        let task = async { actix::spawn(async { panic!("a broken invariant") }).await };
        assert!(actix::System::new().block_on(task).is_err());
        Ok(())
    };
    assert!(forbidden(swallowed).unwrap_err().contains("a broken invariant"));
    assert!(forbidden(|| panic!("not caught")).unwrap_err().contains("not caught"));
    assert_eq!(forbidden(|| Ok(())), Ok(()));
}
