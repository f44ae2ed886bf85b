//! A progress bar, which appears on a terminal once a run has taken a second.
//!
//! It is drawn here because indicatif needs `libm.so`, and loading that adds a tenth to the scan of a small module.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const DELAY: Duration = Duration::from_secs(1);
const WIDTH: usize = 40;

/// Counts bytes of input. The bar is cleared when this is dropped.
pub struct Progress {
    start: Instant,
    total: u64,
    done: AtomicU64,
    /// The percentage on the screen.
    drawn: Mutex<Option<u64>>,
}

/// The bytes that one piece of work stands for: a file, a module in it, or a kernel in that. Whatever has not been
/// handed on to its parts counts as done when the share is dropped.
pub struct Share<'a> {
    progress: &'a Progress,
    bytes: u64,
    handed_on: AtomicU64,
}

impl Progress {
    pub fn new(total: u64) -> Progress {
        Progress { start: Instant::now(), total, done: AtomicU64::new(0), drawn: Mutex::new(None) }
    }

    pub fn share(&self, bytes: u64) -> Share<'_> {
        Share { progress: self, bytes, handed_on: AtomicU64::new(0) }
    }

    fn advance(&self, bytes: u64) {
        let done = self.done.fetch_add(bytes, Relaxed) + bytes;
        if self.start.elapsed() < DELAY {
            return;
        }
        let percent = 100 * done / self.total.max(1);
        let mut drawn = self.drawn.lock().unwrap_or_else(PoisonError::into_inner);
        if *drawn < Some(percent) {
            *drawn = Some(percent);
            let filled = "#".repeat(percent as usize * WIDTH / 100);
            draw(&format!("\r[{filled:WIDTH$}] {percent:>3}%"));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.drawn.get_mut().is_ok_and(|drawn| drawn.is_some()) {
            draw(&format!("\r{:width$}\r", "", width = WIDTH + "[] 100%".len()));
        }
    }
}

fn draw(text: &str) {
    if io::stderr().is_terminal() {
        let _ = io::stderr().write_all(text.as_bytes());
    }
}

impl<'a> Share<'a> {
    /// One of `count` equal parts.
    pub fn part(&self, count: usize) -> Share<'a> {
        let bytes = self.bytes / count as u64;
        self.handed_on.fetch_add(bytes, Relaxed);
        self.progress.share(bytes)
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.progress.advance(self.bytes.saturating_sub(*self.handed_on.get_mut()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_and_their_remainder_add_up_to_the_whole() {
        let progress = Progress::new(100);
        let file = progress.share(100);
        (0..3).for_each(|_| drop(file.part(3)));
        assert_eq!(progress.done.load(Relaxed), 99);
        drop(file);
        assert_eq!(progress.done.load(Relaxed), 100);
    }
}
