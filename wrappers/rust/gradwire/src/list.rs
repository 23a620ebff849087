//! The library's parameter list, which checkpoints and all that is made from it change.
//!
//! Each of them may be on a thread of its own, so every call on any of them, its release included,
//! holds the list's lock. Turns of groups are never waited for, so the two cannot deadlock.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::error::check;
use crate::ffi::{Handle, integer};
use crate::sharding::Fence;
use crate::{AnyKey, Error, Group, Result, sys};

pub(crate) type Lock<'a> = MutexGuard<'a, Handle<sys::gw_parameters>>;

#[derive(Debug)]
pub(crate) struct List {
    handle: Mutex<Handle<sys::gw_parameters>>,
    pub group: Group,
    pub id: u64,
    pub fence: Fence,
}

impl List {
    pub fn new(group: &Group) -> Result<Arc<Self>> {
        static LISTS: AtomicU64 = AtomicU64::new(0);
        let _turn = group.turn()?;
        // SAFETY: it is this thread's turn.
        let handle =
            unsafe { Handle::new(|list| sys::gw_parameters_create(group.as_raw(), list))? };
        let id = LISTS.fetch_add(1, Ordering::Relaxed);
        Ok(Arc::new(Self {
            handle: Mutex::new(handle),
            group: group.clone(),
            id,
            fence: Fence::default(),
        }))
    }

    pub fn lock(&self) -> Lock<'_> {
        self.handle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn index(&self, key: impl Into<AnyKey>) -> Result<usize> {
        match key.into() {
            AnyKey { list, index } if list == self.id => Ok(index),
            _ => Err(Error::argument("the key is from another parameter list")),
        }
    }

    /// The `count` and `indices` arguments for some parameters.
    pub fn indices(
        &self,
        keys: impl IntoIterator<Item = impl Into<AnyKey>>,
    ) -> Result<(i32, Vec<i32>)> {
        let indices = keys.into_iter().map(|key| Ok(self.index(key)? as i32));
        let indices = indices.collect::<Result<Vec<_>>>()?;
        Ok((integer(indices.len(), "the number of keys")?, indices))
    }

    /// Checks that a reducer, optimizer, sharding or look-up got the list that it was made from.
    pub fn require_same(&self, other: &Self) -> Result<()> {
        if self.id == other.id {
            return Ok(());
        }
        Err(Error::argument("these are not the parameters that it was made from"))
    }
}

/// A handle that depends on some lists, and is used and released only under their locks.
#[derive(Debug)]
pub(crate) struct Dependent<T> {
    handle: Option<Handle<T>>,
    /// By ascending id, the order in which every thread locks them.
    lists: Vec<Arc<List>>,
}

impl<T> Dependent<T> {
    pub fn new(handle: Handle<T>, list: Option<&Arc<List>>) -> Self {
        Self { handle: Some(handle), lists: list.into_iter().cloned().collect() }
    }

    pub fn depend_on(&mut self, list: &Arc<List>) {
        if let Err(place) = self.lists.binary_search_by_key(&list.id, |each| each.id) {
            self.lists.insert(place, Arc::clone(list));
        }
    }

    pub fn lists(&self) -> &[Arc<List>] {
        &self.lists
    }

    pub fn with<R>(&self, call: impl FnOnce(*mut T) -> R) -> R {
        let _locks: Vec<Lock> = self.lists.iter().map(|list| list.lock()).collect();
        call(self.raw())
    }

    pub fn call(&self, call: impl FnOnce(*mut T) -> sys::gw_status) -> Result<()> {
        self.with(|handle| check(call(handle)))
    }

    pub fn raw(&self) -> *mut T {
        self.handle.as_ref().expect("only `drop` takes the handle").raw()
    }
}

impl<T> Drop for Dependent<T> {
    fn drop(&mut self) {
        let _locks: Vec<Lock> = self.lists.iter().map(|list| list.lock()).collect();
        self.handle = None;
    }
}
