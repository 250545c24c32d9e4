//! A blocking pool of objects that are expensive to create and cannot be shared between threads.

use std::sync::{Condvar, Mutex, PoisonError};

use super::lock;

pub struct Pool<T> {
    idle: Mutex<Vec<T>>,
    released: Condvar,
}

impl<T> Pool<T> {
    pub fn new(idle: Vec<T>) -> Self {
        Self { idle: Mutex::new(idle), released: Condvar::new() }
    }

    /// Takes an idle object, or calls `create` if there is none.
    pub fn acquire_or_create<E>(&self, create: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let idle = lock(&self.idle).pop();
        idle.map_or_else(create, Ok)
    }

    /// Blocks until an object is idle.
    pub fn acquire(&self) -> T {
        let mut idle = lock(&self.idle);
        loop {
            match idle.pop() {
                Some(object) => return object,
                None => idle = self.released.wait(idle).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }

    /// An object that has failed is dropped instead of released.
    pub fn release(&self, object: T) {
        lock(&self.idle).push(object);
        self.released.notify_one();
    }
}
