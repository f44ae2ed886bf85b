//! Turns a panic into an error, so that a bug in kscan costs one kernel or one file and not the scan.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

/// The error describes a panic.
pub type Caught<T> = Result<T, String>;

thread_local! {
    static LAST_PANIC_LOCATION: Cell<Option<String>> = const { Cell::new(None) };
}

/// Keeps panics off the terminal: their text may quote a module, and their order depends on the threads.
pub fn install_panic_hook() {
    panic::set_hook(Box::new(|panic| LAST_PANIC_LOCATION.set(panic.location().map(ToString::to_string))));
}

/// Runs `work`, and describes its panic if it has one.
pub fn catch<T>(work: impl FnOnce() -> T) -> Caught<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        let location = LAST_PANIC_LOCATION.take().map(|location| format!(" at {location}")).unwrap_or_default();
        format!("internal error in kscan{location}: {message}")
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_panic_becomes_an_error_with_its_message() {
        assert_eq!(super::catch(|| 7), Ok(7));
        let error = super::catch(|| panic!("slot {} is empty", std::hint::black_box(3))).unwrap_err();
        assert_eq!(error, "internal error in kscan: slot 3 is empty");
    }
}
