use std::marker::PhantomData;

use crate::Element;

/// Stands for a parameter whose elements are `T`, in the list that gave it.
#[derive(Clone, Copy, Debug)]
pub struct Key<T: Element>(pub(crate) AnyKey, pub(crate) PhantomData<T>);

/// A [`Key`] of any element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AnyKey {
    pub(crate) list: u64,
    pub(crate) index: usize,
}

impl AnyKey {
    /// The parameter's place in its list, from 0.
    pub fn index(self) -> usize {
        self.index
    }
}

impl<T: Element> Key<T> {
    /// The parameter's place in its list, from 0.
    pub fn index(self) -> usize {
        self.0.index
    }
}

impl<T: Element> From<Key<T>> for AnyKey {
    fn from(key: Key<T>) -> Self {
        key.0
    }
}
