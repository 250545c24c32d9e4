//! Infrastructure that knows nothing about slides.

mod atomic_write;
#[macro_use]
pub mod console;
pub mod files;
pub mod parallel;
mod pool;
mod spreadsheet;
pub mod sqlite;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::{
    atomic_write::{write_atomically, write_durably},
    pool::Pool,
    spreadsheet::escape_csv_formula,
};

/// Ignores poisoning: a pool or a cache stays consistent if a thread panics while holding it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Must precede the creation of an HTTP client.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but Temporal links it already"
)]
pub fn install_crypto_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

pub fn round_to(value: f64, decimals: i32) -> f64 {
    (value * 10f64.powi(decimals)).round() / 10f64.powi(decimals)
}
