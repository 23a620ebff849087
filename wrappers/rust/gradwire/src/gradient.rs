use std::marker::PhantomData;

use crate::tensor::{Memory, TensorHandle};
use crate::{AnyKey, Element, Key, Result};

/// One parameter's gradient, as a [`Reducer`](crate::Reducer) takes it.
#[derive(Debug)]
pub struct Gradient<'a> {
    pub(crate) key: AnyKey,
    source: Source<'a>,
    borrow: PhantomData<&'a ()>,
}

#[derive(Debug)]
enum Source<'a> {
    Dense(Memory),
    Rows(&'a [i64], Memory),
    Buffer,
}

impl<'a> Gradient<'a> {
    /// Every element, in row-major order.
    pub fn dense<T: Element>(key: Key<T>, values: &'a [T]) -> Self {
        Self::new(key.into(), Source::Dense(Memory::readable(values)))
    }

    /// Some rows of a table, end to end in `values`. They may repeat and come in any order.
    pub fn rows<T: Element>(key: Key<T>, indices: &'a [i64], values: &'a [T]) -> Self {
        Self::new(key.into(), Source::Rows(indices, Memory::readable(values)))
    }

    /// Says that the parameter's [buffer](crate::Reducer::buffer) holds its sum over the window
    /// so far.
    pub fn in_buffer(key: impl Into<AnyKey>) -> Self {
        Self::new(key.into(), Source::Buffer)
    }

    fn new(key: AnyKey, source: Source<'a>) -> Self {
        Self { key, source, borrow: PhantomData }
    }

    pub(crate) fn is_sparse(&self) -> bool {
        matches!(self.source, Source::Rows(..))
    }

    /// A tensor that must not be used after `'a`, for weights of this shape.
    pub(crate) fn wrap(&self, shape: &[usize]) -> Result<Option<TensorHandle>> {
        match &self.source {
            Source::Dense(values) => values.wrap(shape).map(Some),
            Source::Rows(indices, values) => values.wrap_rows(indices, shape).map(Some),
            Source::Buffer => Ok(None),
        }
    }
}
